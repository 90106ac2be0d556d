"""What a settlement costs a SQL store, and how it meets a write that holds its locks."""

from concurrent.futures import ThreadPoolExecutor
from threading import Event, current_thread, main_thread

import pytest

from queuekit.contracts import (
    BATCH_JOBS,
    Attempts,
    Block,
    Conflicts,
    Filter,
    Outcome,
    Result,
    Signal,
    Wait,
)
from queuekit.errors import QueueError, WriteRefused
from queuekit.testing.conformance.steps import (
    HOUR,
    PATIENCE,
    QUEUE,
    hold,
    ids,
    job,
    listed,
    numbered,
    send,
    settle,
    signals_of,
    stored,
    take,
    try_settle,
)
from queuekit_sql.session import Session
from queuekit_sql.vacuuming import Vacuuming
from tests.backends.sql import table, transaction
from tests.backends.test_sql_locks import wait_for_waiters

pytestmark = pytest.mark.stores("sqlite", "postgres", "mariadb", "mysql57")
on_servers = pytest.mark.stores("postgres", "mariadb", "mysql57")
BLOCK = Block("0" * 32, "a", "z", b"summary", b"data")


@pytest.fixture
def sent(monkeypatch):
    """The statements that this thread sends, with BEGIN and COMMIT."""
    statements = []

    def note(name, describe):
        method = getattr(Session, name)

        def noted(session, *args):
            if current_thread() is main_thread() and (text := describe(session, *args)):
                statements.append(text)
            return method(session, *args)

        monkeypatch.setattr(Session, name, noted)

    for name in "count", "many":
        note(name, lambda session, statement, _: "pg_notify" not in statement.sql and statement.sql)
    # The check for a due vacuum goes by the clock, so it would join any settlement by chance.
    monkeypatch.setattr(Vacuuming, "note_ended", lambda *_: None)
    note("begin", lambda session: not session.in_transaction and "BEGIN")
    note("commit", lambda session: session.in_transaction and "COMMIT")
    return statements


def test_a_plain_settlement_only_deletes_and_inserts(store, backend, sent):
    backend.push([job(id) for id in numbered(BATCH_JOBS)])
    held = take(backend)
    sent.clear()
    settle(backend, held, history=BLOCK)
    verbs = ["WITH"] if store.kind == "postgres" else ["BEGIN", "DELETE", "INSERT", "COMMIT"]
    assert [each.split()[0] for each in sent] == verbs
    assert (backend.counts(), backend.history_size().bytes) == ({}, BLOCK.size)


@pytest.mark.parametrize("kind", ["chains", "results", "retries"])
def test_a_thousand_jobs_take_a_handful_of_statements(backend, sent, kind):
    backend.push([job(id) for id in numbered(BATCH_JOBS)])
    backend.push([job("n" + id, wait=Wait()) for id in numbered(BATCH_JOBS)])
    held = take(backend)
    backend.signal([Signal(QUEUE, each.id, "previous") for each in held])
    fields = {
        "chains": {"done": held, "signals": [Signal(QUEUE, "n" + j.id, j.id) for j in held]},
        "results": {"done": held, "results": [Result(j.id, j.payload, HOUR) for j in held]},
        "retries": {
            "outcomes": [Outcome(j, "release", Attempts(n), HOUR + n) for n, j in enumerate(held)]
        },
    }[kind]
    sent.clear()
    settle(backend, history=BLOCK, **fields)
    assert len(sent) <= 9 and sent.count("COMMIT") == 1


@pytest.fixture
def overlap(store, monkeypatch):
    """Runs a second call while a first is about to commit, and returns the second's answer."""
    locked, go_on, commit = Event(), Event(), Session.commit

    def slow_commit(session):
        if session.in_transaction and not locked.is_set():
            locked.set()
            assert go_on.wait(PATIENCE)
        commit(session)

    def run(first, second):
        monkeypatch.setattr(Session, "commit", slow_commit)
        with ThreadPoolExecutor() as pool:
            try:
                earlier = pool.submit(first)
                assert locked.wait(PATIENCE)
                later = pool.submit(second)
                wait_for_waiters(store, 1)
            finally:
                go_on.set()
            earlier.result()
            return later.result()

    return run


@on_servers
def test_a_signal_that_commits_during_a_deletion_goes_with_its_job(store, backend, overlap):
    held = hold(backend, "a")
    overlap(lambda: send(backend, "a", "late"), lambda: settle(backend, [held], history=BLOCK))
    assert store.server.execute(f"SELECT name FROM {table(store, 'signals')}") == []
    assert (backend.counts(), backend.history_size().bytes) == ({}, BLOCK.size)


@on_servers
def test_a_signal_behind_a_deletion_finds_no_job(backend, overlap):
    held = hold(backend, "a")
    answer = overlap(
        lambda: settle(backend, [held], results=[Result("a", b"", HOUR)]),
        lambda: backend.signal([Signal(QUEUE, "a", "late")]),
    )
    assert (answer.absent, signals_of(backend, "a")) == ({"a"}, [])


@on_servers
@pytest.mark.parametrize("order", [1, -1], ids=["signal first", "wait first"])
def test_a_signal_ends_a_wait_that_starts_at_the_same_time(backend, overlap, order):
    waiting = Outcome(hold(backend, "a"), "wait", wait=Wait())
    overlap(*[lambda: send(backend, "a", "go"), lambda: settle(backend, [], [waiting])][::order])
    assert ids(take(backend)) == ["a"]


@on_servers
def test_a_settlement_behind_a_cancellation_is_a_conflict(backend, overlap):
    held = hold(backend, "a")
    conflicts = overlap(
        lambda: backend.cancel(QUEUE, ["a"], ["running"]),
        lambda: try_settle(backend, [held], history=BLOCK),
    )
    assert (conflicts, backend.history_size().bytes) == (Conflicts(cancelled={"a"}), 0)


@on_servers
def test_an_exclusive_result_behind_another_is_taken(backend, overlap):
    def keep(value):
        return lambda: try_settle(backend, results=[Result("a", value, HOUR, exclusive=True)])

    backend.migrate()
    assert overlap(keep(b"first"), keep(b"second")) == Conflicts(taken={"a"})
    assert [each.value for each in backend.read_results(["a"])] == [b"first"]


@on_servers
def test_a_push_behind_the_cancellation_of_its_keys_holder_waits_for_that_job(backend, overlap):
    held = hold(backend, "a", key="fk")
    duplicates = overlap(
        lambda: backend.cancel(QUEUE, ["a"], ["running"]),
        lambda: backend.push([job("b", key="fk")]),
    )
    assert (duplicates, listed(backend, "waiting")) == ({}, ["b"])
    held.cancelled = True
    settle(backend, [held])
    assert ids(take(backend)) == ["b"]


def test_the_applications_transaction_takes_waiting_and_blocked_jobs(store, backend):
    hold(backend, "running", key="fk")
    backend.cancel(QUEUE, ["running"], ["running"])
    wait = Wait(2, HOUR, fails=True)
    isolation = "SERIALIZABLE" if store.kind == "sqlite" else "REPEATABLE READ"
    with transaction(store, backend, isolation) as push:
        push(job("a", wait=wait, key="sother"), job("b", wait=Wait()), job("c", key="sk"))
        push(job("d", wait=Wait()))
        assert listed(backend, "waiting") == []
    assert sorted(listed(backend, "waiting")) == ["a", "b", "c", "d"]
    assert stored(backend, "a").wait == wait
    backend.signal([Signal(QUEUE, id) for id in "abcd"])
    assert ids(take(backend)) == ["a", "b", "d"]


@pytest.mark.stores("mariadb", "mysql57")
@pytest.mark.parametrize("part", ["signals", "results", "jobs", "outcomes"])
def test_a_value_beyond_the_packet_limit_is_refused_whole(store, backend, part):
    large = b"x" * store.server.execute("SELECT @@max_allowed_packet")[0][0]
    a, b = hold(backend, "a"), hold(backend, "b")
    value = {
        "signals": Signal(QUEUE, "b", "name", large),
        "results": Result("a", large, HOUR),
        "jobs": job("c", payload=large),
        "outcomes": Outcome(b, "fail", Attempts(notes=large.decode())),
    }[part]
    with pytest.raises(WriteRefused, match="max_allowed_packet"):
        settle(backend, [a], history=BLOCK, **{part: [value]})
    settle(backend, [a, b], history=BLOCK)


@pytest.mark.stores("sqlite")
@pytest.mark.parametrize("cursor", ["x", "[]", '[9,[1,"a"]]', '[0,["a","a"]]'])
def test_a_damaged_cursor_is_named(backend, cursor):
    with pytest.raises(QueueError, match="is not a cursor"):
        backend.scan(QUEUE, "failed", Filter(), 1, cursor)
