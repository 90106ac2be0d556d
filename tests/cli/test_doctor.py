"""`queuekit doctor`."""

import json

import msgspec
import pytest

from queuekit.contracts import FORMAT, Envelope
from queuekit.dispatch.outbox_rows import OUTBOX
from queuekit.liveness.heartbeats import WORKER, Presence
from queuekit.settings import connections

JOBS = "import queuekit\nprint('hello')\n@queuekit.job\ndef {}(): ..."
one_store = pytest.mark.stores("redis")


def examine(cli, status=0):
    """The findings that are not ok, by topic."""
    result = cli.run("doctor", "--json")
    report = json.loads(result.out)
    assert (result.status, report["ok"]) == (status, not status), result.out
    troubles = {}
    for each in report["findings"]:
        assert each["level"] == "ok" or each["fix"]
        if each["level"] != "ok":
            troubles.setdefault(each["topic"], []).append(f"{each['text']} {each['fix']}")
    return troubles


def add_worker(cli, queues, jobs):
    presence = Presence("w", "host", 1, 0, 1, 1, queues, jobs, format=FORMAT)
    cli.backend.write_record(WORKER, "w", msgspec.json.encode(presence), 600)


def contents(store):
    if store.kind == "redis":
        with store.server.client() as client:
            return {key: client.dump(key) for key in client.keys(f"*{store.prefix}*")}
    if store.kind == "sqlite":
        return store.server.path.exists() and store.server.execute("SELECT * FROM sqlite_master")
    tables = "SELECT table_schema, table_name FROM information_schema.tables"
    return [row for row in store.server.execute(tables) if store.prefix in str(row)]


def test_a_new_store_is_left_untouched(cli, store, monkeypatch):
    assert ("schema" in examine(cli)) == (store.kind != "redis")
    monkeypatch.setenv("QUEUE_AUTO_MIGRATE", "false")
    connections.reset()
    examine(cli, int(store.kind != "redis"))
    assert not contents(store)


def test_a_sound_set_up(cli, folder, store):
    folder.write("shop.py", JOBS.format("send"))
    cli.push(3)
    add_worker(cli, [], ["shop.send"])
    before = contents(store), cli.json("jobs"), cli.backend.survey()
    assert set(examine(cli)) <= {"persistence"}
    report = cli("doctor")
    assert ("answered" if store.name in ("mariadb", "sqlite") else "heard a test message") in report
    assert all(topic in report for topic in ("packages", "version", "outbox", "0 errors"))
    assert "hello" not in report
    assert (contents(store), cli.json("jobs"), cli.backend.survey()) == before


def test_jobs_without_a_handler_and_queues_without_a_worker(cli, folder):
    folder.write("shop.py", JOBS.format("sends"))
    cli.push(2)
    cli.push(queue="mail", delay=600)
    add_worker(cli, ["default"], ["shop.sends"])
    cli("pause", "default")
    found = examine(cli)
    assert "'shop.send' in the queue default (2 seen)" in found["handlers"][0]
    assert "Did you mean shop.sends?" in found["handlers"][1]
    paused, unserved = found["queues"]
    assert "queuekit resume default" in paused
    assert "queuekit work --queue mail" in unserved


@one_store
def test_workers_with_older_code(cli, folder):
    folder.write("shop.py", JOBS.format("send"))
    cli.push()
    assert "handlers" not in examine(cli)
    add_worker(cli, [], [])
    assert "queuekit restart" in examine(cli)["handlers"][0]


@one_store
def test_a_broken_application_is_an_error_and_the_store_is_still_checked(cli, folder):
    folder.write("shop.py", "import missing_package\n" + JOBS.format("send"))
    found = examine(cli, 1)
    assert "missing_package" in found["application"][0]
    assert "workers" in found


@pytest.mark.stores("redis", "postgres")
def test_a_store_that_is_down_or_misspelt(cli, store, monkeypatch):
    with store.proxy() as proxy:
        proxy.refuse()
        for key, value in proxy.env.items():
            monkeypatch.setenv(key, value)
        assert "Cannot connect" in examine(cli, 1)["connection"][0]
    monkeypatch.setenv("QUEUE_CONNECTION", "reddis")
    connections.reset()
    assert "Did you mean redis?" in examine(cli, 1)["connection"][0]


@one_store
def test_lost_notifications_and_eviction(cli, own_store, monkeypatch):
    monkeypatch.setenv("REDIS_URL", own_store.env["REDIS_URL"])
    own_store.server.execute("ACL", "SETUSER", "default", "-publish")
    assert "not heard" in examine(cli)["wake-up"][0]
    own_store.server.execute("CONFIG", "SET", "maxmemory", "1gb")
    own_store.server.execute("CONFIG", "SET", "maxmemory-policy", "allkeys-lru")
    assert "noeviction" in examine(cli, 1)["eviction"][0]


@pytest.mark.stores("sqlite")
def test_an_outbox_that_nobody_relays(cli):
    cli.push(2, queue=f"{OUTBOX}redis", at=1e9)
    assert "not been relayed to redis" in examine(cli, 1)["outbox"][0]


@pytest.mark.stores("sqlite")
def test_an_applications_own_sqlite_file_has_no_signal_to_lose(cli, store):
    store.server.execute("CREATE TABLE orders (id INTEGER)")  # so it stays out of WAL mode
    cli.push()
    assert "wake-up" not in examine(cli)


@pytest.mark.stores("sqlite")
def test_tables_that_make_themselves_are_not_demanded(cli, store):
    assert "first use" in examine(cli)["schema"][0]
    store.server.execute("CREATE TABLE orders (id INTEGER)")
    assert "first use" in examine(cli)["schema"][0]


@pytest.mark.stores("sqlite")
def test_the_outbox_is_that_of_the_named_connection(cli, monkeypatch):
    monkeypatch.setenv("QUEUE_OTHER_CONNECTION", "database")
    monkeypatch.setenv("DATABASE_OTHER_URL", "sqlite:///other.db")
    cli("migrate")
    other = connections.configuration().connection("other").backend
    other.push([Envelope("row", f"{OUTBOX}other", "shop.send", b"{}", at=1e9)])
    result = cli.run("doctor", "--connection", "other")
    assert result.status == 1 and "Jobs in other have not been relayed" in result.out


@pytest.mark.stores("sqlite")
def test_what_loading_finds_is_reported_as_a_worker_reports_it(cli, folder):
    folder.write("src/shop.py", JOBS.format("send") + "\nsend.dispatch()")
    assert "src/shop.py:5 dispatches a job" in examine(cli)["application"][0]
    assert "1 job in 1 module" in cli("doctor")
    folder.write("bot.py", "import queuekit, shop\nqueuekit.configure(prefix='bot')")
    (problem,) = examine(cli, 1).pop("application")
    assert "with the prefix bot as bot.py:2 says" in problem
    for command in ("stats", "schedule", "dashboard"):
        assert cli.error(command) == f"Error: {problem}"
