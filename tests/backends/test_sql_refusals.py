"""A write that the database will always refuse affects only its own job."""

import pytest
from sqlalchemy import text

from queuekit import configure, dispatch_by_name
from queuekit.admin import moving
from queuekit.contracts import Attempts, Envelope, Outcome, retry
from queuekit.dispatch import relay
from queuekit.dispatch.outbox_rows import OUTBOX, wrap
from queuekit.errors import WriteRefused
from queuekit.history.finished import Finished
from queuekit.ids import new_id
from queuekit.lifecycle.ends import Ends
from queuekit.lifecycle.settler import Settler
from queuekit.settings import connections
from queuekit.testing.conformance.steps import ids, job, settle, take
from tests.backends.sql import engine_of, table

TOO_LARGE = 18_000_000
"""MariaDB's packet is 16 MiB."""
ROOMY = {"QUEUE_MAX_PAYLOAD_BYTES": str(1 << 25)}

JOBS = """
    import ledger
    from queuekit import job

    @job
    def note(n: int = 0, text: str = ""):
        ledger.record(n=n)

    @job(name="łódź")
    def polish(error: str = ""): ...

    @job(max_attempts=2, backoff=0, on_failure=polish)
    def apostrophe():
        ledger.record(n="failing")
        raise ValueError("can\\u2019t")

    @job(keep_result=60)
    def export(size: int) -> str:
        ledger.record(n="export")
        return "x" * size
"""


@pytest.fixture(autouse=True)
def forget_configuration():
    yield
    connections.reset()


def in_encoding(store, encoding):
    create = f"CREATE DATABASE {store.prefix} TEMPLATE template0 ENCODING '{encoding}'"
    store.server.execute(create)
    return store.env | {"DATABASE_URL": store.server.url_of(store.prefix)}


@pytest.mark.stores("postgres")
def test_a_worker_on_a_latin1_database(store, make_app):
    app = make_app(in_encoding(store, "LATIN1"))
    app.project.write("more.py", JOBS)
    app.project.python("""
        from more import apostrophe, note, polish
        from queuekit import batch, chain
        from queuekit.errors import WriteRefused
        apostrophe.dispatch()
        steps = chain(note.bind(1), polish.bind(), note.bind(-1))
        try:
            batch([steps, note.bind(2)], then=note.bind(-2), catch=note.bind(3)).dispatch()
        except WriteRefused as error:  # A workflow is stored whole or not at all.
            note.dispatch(5 if "LATIN1" in str(error) else -5)
        note.dispatch(4, "\\u2019")
    """)
    output = app.drain().output
    assert sorted(str(each["n"]) for each in app.records()) == [*"45", "failing", "failing"]
    assert app.counts() == (0, 0, 0, 2)
    failed, *never_stored = sorted(
        app.backend.browse("default", "failed", 0, 9), key=lambda each: each.name, reverse=True
    )
    assert (failed.attempts.count, failed.attempts.error) == (2, "ValueError: can\\u2019t")
    assert "can\u2019t" in retry.read_notes(failed.attempts).traceback
    assert all("LATIN1" in each.attempts.error for each in never_stored)
    assert "keeps trying" not in output


@pytest.mark.stores("postgres")
def test_sql_ascii_keeps_every_character(store, connect):
    backend, attempts = connect(in_encoding(store, "SQL_ASCII")), Attempts(1, 0, "can\u2019t", "é")
    backend.push([job("a", name="łódź", headers="\u2019"), job("b")])
    a, b = take(backend)
    settle(backend, [], [Outcome(a, "fail", attempts), Outcome(b, "fail", Attempts())])
    (found,) = backend.find(["a"])
    assert (found.name, found.headers, found.attempts) == ("łódź", "\u2019", attempts)


@pytest.mark.stores("mariadb")
def test_a_result_larger_than_the_packet(store, make_app):
    app = make_app(store.env | ROOMY)
    app.project.write("more.py", JOBS)
    producer = app.project.spawn(f"""
        from more import export, note
        from queuekit import JobFailed, chain
        large, small = export.dispatch({TOO_LARGE}), export.dispatch(2)
        chain(export.bind({TOO_LARGE}), note.bind(1)).dispatch()
        print("dispatched")
        try:
            large.result(timeout=120)
        except JobFailed as error:
            print(error, large.status(), small.result(timeout=120))
    """)
    producer.wait_for_output("dispatched")
    assert "keeps trying" not in app.drain().output
    assert producer.wait() == 0
    assert "succeeded, but its result cannot be kept" in producer.output
    assert "max_allowed_packet" in producer.output and "succeeded xx" in producer.output
    assert sorted(str(each["n"]) for each in app.records()) == ["1", *["export"] * 3]
    assert app.backend.counts() == {}


@pytest.mark.stores("mariadb")
def test_a_dispatch_that_is_too_large_says_so_and_stops_its_commit(store, backend):
    configure(**store.env, **ROOMY)
    arguments = {"text": "x" * TOO_LARGE}
    with pytest.raises(WriteRefused, match="max_allowed_packet") as caught:
        dispatch_by_name("large", arguments)
    assert len(caught.value.unsent) == 1
    dispatch_by_name("small")
    with (
        engine_of(store.server.url) as engine,
        pytest.raises(WriteRefused, match="max_allowed_packet"),
        engine.begin() as connection,
    ):
        connection.execute(text(f"DELETE FROM {table(store, 'jobs')}"))
        dispatch_by_name("large", arguments)
    assert [each.name for each in take(backend)] == ["small"]


@pytest.mark.stores("postgres")
def test_the_relay_and_move_leave_behind_only_what_is_refused(store, connect, tmp_path, caplog):
    env = in_encoding(store, "LATIN1")
    other = {"QUEUE_CONNECTION": "database", "DATABASE_URL": f"sqlite:///{tmp_path}/other.db"}
    configure(**env, other_connection="database", database_other_url=other["DATABASE_URL"])
    source = connections.configuration().connection("other")
    destination = connect(env)

    jobs = [Envelope(new_id(), "default", name, b"{}") for name in ("a", "łódź", "b")]
    source.backend.push([wrap(each, "database") for each in jobs])
    assert relay.deliver(source, OUTBOX + "database", 60) == 2
    assert [each.name for each in take(destination)] == ["a", "b"]
    (kept,) = source.backend.browse(OUTBOX + "database", "delayed", 0, 9)
    assert kept.name == "łódź"
    assert f"{kept.id} stays in the outbox" in caplog.text and "LATIN1" in caplog.text

    past = Attempts(1, 0, "can\u2019t")
    source.backend.push([job("c", name="łódź"), job("d", attempts=past), job("e")])
    with pytest.raises(WriteRefused, match=r"Moved 2 .* left 1 .* such as c\..*LATIN1"):
        moving.move(source.backend, destination, None, lambda *progress: None)
    assert (ids(take(source.backend)), ids(take(destination))) == (["c"], ["d", "e"])


@pytest.mark.stores("postgres")
def test_an_outcome_is_settled_in_the_first_form_that_is_taken(store, backend):
    backend.push([job(id) for id in "abcd"])
    a, b, c, d = take(backend)
    rules = "notes NOT LIKE '%secret%' AND name <> 'banned' AND (id <> 'd' OR state <> 3)"
    store.server.execute(f"ALTER TABLE {table(store, 'jobs')} ADD CHECK ({rules})")
    outcomes = [
        retry.after_failure(b, retry.Rules(), 0, "Error", "a secret"),
        Outcome(c, "replace", successor=job("c", name="banned")),
        Outcome(d, "fail", Attempts()),
    ]
    assert Settler(backend).settle(Ends([Finished("succeeded", [a])], outcomes)).stale == {"d"}
    found = {each.id: each for each in backend.find(list("abcd"))}
    states = {id: each.state for id, each in found.items()}
    assert states == {"b": "delayed", "c": "failed", "d": "running"}
    assert retry.read_notes(found["b"].attempts).failures == found["b"].attempts.count == 1
    assert "cannot be kept" in found["b"].attempts.error
