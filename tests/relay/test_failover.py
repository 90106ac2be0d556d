"""The failover connection."""

import pytest

import queuekit
from queuekit import ConfigError, ConnectionFailed
from tests.support import wait_until

pytestmark = pytest.mark.stores("sqlite")
FAILOVER = {"QUEUE_CONNECTION": "failover", "QUEUE_FAILOVER": " Redis, database "}


def send(n=0):
    return queuekit.dispatch_by_name("jobs.quick", {"n": n}).id


def parked(database):
    return sum(counts.ready for counts in database.counts().values())


@pytest.mark.stores("sqlite", "postgres", "mariadb")
def test_jobs_reach_the_first_store_once_it_is_back(redis, database, make_app, configure):
    app = make_app(redis.env)
    with redis.proxy() as proxy:
        env = proxy.env | FAILOVER | {"QUEUE_OUTBOX": "false"}
        configure(env)
        ids = [send()]
        assert (app.counts()[0], parked(database)) == (1, 0)
        proxy.refuse()
        ids += [send() for _ in range(20)]
        assert (app.counts()[0], parked(database)) == (1, 20)
        app.worker(env=env).wait_for_output("Cannot connect")
        proxy.heal()
        app.wait_for(21)
        app.wait_until_empty()
        assert sorted(record["id"] for record in app.records()) == ids
        app.backend.pause("default", None)
        wait_until(lambda: app.job(send()))  # dispatch goes straight there again


def test_a_silent_first_store_costs_one_timeout(redis, database, configure, caplog, monkeypatch):
    with redis.proxy() as proxy:
        configure(proxy.env | FAILOVER | {"REDIS_TIMEOUT": "0.3"})
        send()
        first = queuekit.settings.connections.configuration().connection("redis").backend
        tries, push = [], first.push
        monkeypatch.setattr(first, "push", lambda jobs: (tries.append(jobs), push(jobs)))
        proxy.swallow()
        for _ in range(30):
            send()
        assert (len(tries), parked(database)) == (1, 30)
        assert caplog.text.count("Jobs go to the next failover connection") == 1


def test_a_lost_reply_neither_loses_nor_doubles_the_job(redis, database, make_app, configure):
    app = make_app(redis.env)
    with redis.proxy() as proxy:
        configure(proxy.env | FAILOVER)
        send(1)
        proxy.drop_replies(close=True)
        id = send(2)
    assert (app.job(id).state, parked(database)) == ("ready", 1)
    app.backend.pause("default", None)
    app.drain(env=FAILOVER)
    assert (app.counts(), database.counts()) == ((2, 0, 0, 0), {})


@pytest.mark.stores("postgres")
def test_with_every_store_down_the_dispatch_can_be_resent(store, redis, database, configure):
    with redis.proxy() as first, store.proxy() as second:
        configure(first.env | {"DATABASE_URL": second.url} | FAILOVER)
        first.refuse()
        second.refuse()
        with pytest.raises(ConnectionFailed, match=r"redis://.*postgresql://") as raised:
            send()
        second.heal()
        assert database.find([raised.value.resend().id])


@pytest.mark.parametrize(
    ("members", "message"),
    [
        (None, "must list two or more stores"),
        ("redis", "must list two or more stores"),
        ("redis,failover", "must list two or more stores"),
        ("redis,redis", "names one connection twice"),
        ("redis,databse", "Did you mean database"),
        ("database,redis", "REDIS_URL"),
    ],
)
def test_a_wrong_list_is_refused_before_any_outage(store, configure, members, message):
    configure(store.env | FAILOVER | {"QUEUE_FAILOVER": members})
    with pytest.raises(ConfigError, match=message):
        send()
