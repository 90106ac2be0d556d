"""What is refused, what `doctor` says, and the beat schedule."""

import json
import socket
from datetime import UTC, datetime, timedelta
from itertools import islice

import pytest
from celery.schedules import crontab
from hypothesis import given, settings
from hypothesis import strategies as st

from queuekit.jobs import cron
from tests.support import wait_until

pytestmark = pytest.mark.stores("redis")


def test_calls_that_are_not_supported_raise(shop):
    errors = shop.run("""
        from kombu.common import Broadcast
        app.conf.task_queues = [Broadcast("all")]
        def error(call):
            try: call()
            except queuekit.celery.NotSupported as error: return str(error)
        def consume():
            with app.connection() as connection: connection.SimpleQueue("celery").get(timeout=1)
        def event():
            with app.events.default_dispatcher() as events: events.send("custom")
        control = app.control
        calls = [control.shutdown, control.inspect().active, control.purge, consume, event]
        calls += [lambda: control.revoke_by_stamped_headers({"a": 1})]
        calls += [lambda: add.apply_async((1, 1), queue="all")]
        list(map(error, calls))
    """)
    remedies = "SIGTERM", "stats()", "clear", "--celery", "dashboard", "their ids", "its own"
    assert [remedy in str(error) for remedy, error in zip(remedies, errors, strict=True)] == [
        True
    ] * 7
    assert not shop.app.backend.counts()


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("app.backend_cls = 'rpc://'; add.delay(1, 1)", "rpc:// needs a message broker"),
        ("app.conf.task_send_sent_event = True; add.delay(1, 1)", "Remove task_send_sent_event"),
        ("app.conf.broker_url = 'queuekit://redis:6379'; add.delay(1, 1)", "with no host"),
        ("add.delay('x' * (1 << 20), 1)", "Store 'x' elsewhere"),
        ("add.apply_async((1, 1), queue='a {b}')", "queue"),
    ],
)
def test_a_wrong_dispatch_is_refused_and_stores_nothing(shop, code, cause):
    assert cause in shop.error(code)
    assert not shop.app.backend.counts()


def test_a_store_that_is_down_raises_celerys_own_error(own_store, make_shop):
    shop = make_shop(own_store.env)
    own_store.server.stop()
    assert shop.error("add.delay(1, 1)").startswith("kombu.exceptions.OperationalError")


def test_an_application_on_another_broker_is_left_alone(shop):
    assert shop.run("""
        app.conf.broker_url = "memory://"
        [bool(add.delay(1, 1).id), app.control.ping(timeout=0.01), app.control.purge()]
    """) == [True, [], 1]


def test_ping_answers_for_live_workers(shop):
    pings = "[app.control.inspect().ping(), app.control.ping(['celery@elsewhere'])]"
    assert shop.run(pings) == [None, []]
    worker = shop.worker()
    answers = wait_until(lambda: shop.run(pings)[0])
    assert answers == {f"celery@{socket.gethostname()}": {"ok": "pong"}}
    assert shop.run(pings)[1] == []
    worker.stop()
    assert shop.run(pings)[0] is None


def test_a_passive_declaration_gives_a_queues_length(shop):
    assert (
        shop.run("""
        add.delay(1, 1), add.delay(1, 2)
        app.connection().default_channel.queue_declare("celery", passive=True).message_count
    """)
        == 2
    )


@pytest.mark.parametrize(
    ("code", "name", "cause"),
    [
        ("", "shoop", "there is no module 'shoop'"),
        ("", "shop:engine", "is not a Celery application"),
        ("app.conf.broker_url = 'memory://'", "shop", "has another broker"),
        ("app.conf.worker_pool = 'gevent'", "shop", "no pool 'gevent'"),
        ("app.task(name='shop.native')(started)", "shop", "both named 'shop.native'"),
        (
            "from celery.schedules import schedule\n"
            "app.add_periodic_task(schedule(60, relative=True), add.s(1, 1), name='odd')",
            "shop",
            "only plain intervals and crontabs",
        ),
    ],
)
def test_a_worker_refuses_what_it_cannot_serve(shop, code, name, cause):
    shop.append(code)
    worker = shop.app.worker("--celery", name)
    assert (worker.wait(), cause in worker.output) == (1, True)
    doctor = shop.cli("doctor", "--celery", name, check=False)
    assert (doctor.returncode, cause in doctor.stdout) == (1, True)


def test_celerys_own_worker_says_what_to_run_instead(shop):
    flags = "--pool=solo", "--without-mingle", "--without-gossip", "--without-heartbeat"
    worker = shop.project.start("-m", "celery", "-A", "shop", "worker", *flags)
    assert (worker.wait() != 0, "queuekit work --celery" in worker.output) == (True, True)


def test_doctor_lists_each_setting_that_is_not_honoured(shop):
    def warnings():
        report = json.loads(shop.cli("doctor", "--celery", "shop", "--json").stdout)
        own = [each for each in report["findings"] if each["topic"] == "celery"]
        return {each["text"].split()[0]: each["fix"] for each in own if each["level"] != "ok"}

    assert warnings().keys() == {"rate_limit"}
    shop.project.env["SIGNALS"] = "worker_shutdown"
    shop.configure(
        CELERYD_CONCURRENCY=8,
        CELERYD_MAX_TASKS_PER_CHILD=5,
        CELERY_DISABLE_RATE_LIMITS=True,
        CELERY_QUEUE_MAX_PRIORITY=10,
        BROKER_TRANSPORT_OPTIONS={"visibility_timeout": 60},
    )
    found = warnings()
    assert found.keys() == {"worker_concurrency", "visibility_timeout", "Priority", "The"}
    assert found["worker_concurrency"] == "Use --processes."


def test_workers_keep_the_beat_schedule_once_between_them(shop):
    shop.append(
        """
from celery.schedules import crontab
app.conf.timezone = "Europe/Paris"
app.conf.beat_schedule = {
    "often": {"task": "shop.add", "schedule": 1.0, "args": (1, 2), "options": {"queue": "sums"}},
}
app.add_periodic_task(crontab(30, 9, "fri", 13), total.s([]), name="unlucky")
""",
    )
    for _ in range(2):
        shop.worker()
    runs = shop.wait_for(4, task="add", queue="sums")
    assert len({each["id"] for each in runs}) == len(runs)
    assert runs[3]["time"] - runs[0]["time"] > 1.6
    listed = json.loads(shop.cli("schedule", "--json", "--next", 3).stdout)
    (unlucky,) = (each for each in listed if each["id"] == "beat:unlucky")
    assert (unlucky["cron"], unlucky["timezone"]) == ("30 9 13 * +5", "Europe/Paris")
    beat = shop.project.start("-m", "celery", "-A", "shop", "beat")
    beat.wait()
    assert "a second time" in beat.output


def test_with_another_scheduler_beat_is_the_producer(shop):
    schedule = {"often": {"task": "shop.add", "schedule": 0.2, "args": (1, 2)}}
    shop.configure(beat_schedule=schedule, beat_scheduler="celery.beat:Scheduler")
    shop.worker()
    shop.project.start("-m", "celery", "-A", "shop", "beat")
    shop.wait_for(2, task="add")
    assert not json.loads(shop.cli("schedule", "--json").stdout)


def some(least, most):
    return st.just("*") | st.sets(st.integers(least, most), min_size=1, max_size=3)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(some(0, 59), some(0, 23), some(0, 6), some(1, 28), some(1, 12))
def test_a_crontab_ticks_when_celery_says(minute, hour, weekday, day, month):
    from queuekit.celery.beat import expression_of

    now = datetime(2027, 1, 5, 10, 30, tzinfo=UTC)
    when = crontab(minute, hour, weekday, day, month, nowfun=lambda: now)
    for tick in islice(cron.ticks(expression_of(when), "UTC", now.timestamp()), 3):
        assert (now + when.remaining_estimate(now)).timestamp() == tick
        now += timedelta(seconds=tick - now.timestamp())
