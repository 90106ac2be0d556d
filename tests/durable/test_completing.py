"""`complete_in`: a job's transaction commits once."""

import random
from collections import Counter
from contextlib import ExitStack
from datetime import timedelta

import pytest
from sqlalchemy import text
from sqlalchemy.orm import Session

import queuekit
from queuekit import current_job, durable, job
from queuekit.contracts import Envelope
from queuekit.contracts.batching import batches
from queuekit.ids import new_id
from queuekit_sql.alembic import include_name
from tests.backends.sql import engine_of
from tests.servers import SQLite

ACCOUNTS = 20
KINDS = "with_session", "swallowing", "with_async_session", "with_django"
ON_POSTGRES = "with_psycopg", "with_async_psycopg"


class Bank:
    def __init__(self, engine):
        self.engine, self.expected = engine, Counter()
        self.url = engine.url.set(drivername=engine.name).render_as_string(hide_password=False)
        self.run("CREATE TABLE accounts (id INTEGER PRIMARY KEY, cents BIGINT)")
        self.run(f"INSERT INTO accounts VALUES {', '.join(f'({n}, 0)' for n in range(ACCOUNTS))}")

    def run(self, sql):
        with self.engine.begin() as connection:
            result = connection.execute(text(sql))
            return result.all() if result.returns_rows else None

    def transfer(self, job, chance, dies=""):
        (source, target), cents = chance.sample(range(ACCOUNTS), 2), chance.randrange(1, 10_000)
        self.expected.update({source: -cents, target: cents})
        return Envelope(
            new_id(), "default", job.name, job.bind(source, target, cents, dies).payload
        )

    def is_exact(self):
        balances = self.run("SELECT id, cents FROM accounts")
        return dict(balances) == {id: self.expected[id] for id in range(ACCOUNTS)}


@pytest.fixture
def open_bank(shared_server):
    with ExitStack() as stack:

        def open_bank(name):
            server = stack.enter_context(SQLite()) if name == "sqlite" else shared_server(name)
            return Bank(stack.enter_context(engine_of(server.create_database())))

        yield open_bank


def deliver(app, transfers, *flags):
    for some in batches(transfers):
        app.backend.push(some)
    worker = app.worker("--quiet", *flags, env={"QUEUE_MAX_CRASHES": "50"})
    app.wait_until_empty(300)
    assert worker.stop() == 0
    return worker


@pytest.mark.parametrize(
    ("database", "kind"),
    [
        *((database, kind) for database in ("postgres", "mariadb", "sqlite") for kind in KINDS),
        *(("postgres", kind) for kind in ON_POSTGRES),
    ],
)
@pytest.mark.stores("redis")
def test_a_transfer_is_made_once(store, make_app, install, open_bank, database, kind):
    bank = open_bank(database)
    app = make_app(store.env | {"BANK_URL": bank.url})
    job, chance = getattr(install(app, "transfer_jobs.py"), kind), random.Random(kind)
    transfers = [bank.transfer(job, chance, dies) for dies in ("", "before", "after", "")]
    for _ in range(2):
        worker = deliver(app, transfers)
        assert bank.is_exact()
        assert worker.output.count("retrying") == worker.output.count("Crashed")
    assert {queuekit.find(each.id).status() for each in transfers} == {"succeeded"}
    assert {each["died"] for each in app.records()} == {"before", "after"}


@pytest.mark.stores("default", "cluster")
@pytest.mark.thorough("sqlite", "mariadb", "cluster", "postgres")
def test_ten_thousand_transfers_through_kills_and_second_deliveries(
    store, make_app, install, open_bank
):
    on_redis = store.kind == "redis"
    bank = open_bank("postgres" if on_redis else store.name)
    app = make_app(
        store.env
        | {"BANK_URL": bank.url, "BANK_POOL": "4"}
        | ({} if on_redis else {"DATABASE_URL": bank.url})
    )
    job, chance = install(app, "transfer_jobs.py").with_session, random.Random(store.name)
    deaths = dict(zip(chance.sample(range(10_000), 12), ["before", "after"] * 6, strict=True))
    transfers = [bank.transfer(job, chance, deaths.get(n, "")) for n in range(10_000)]
    for _ in range(2):
        deliver(app, transfers, "--processes", 2, "--concurrency", 2)
        assert bank.is_exact()
    assert {each["died"] for each in app.records()} == {"before", "after"}


@pytest.fixture
def bank(open_bank, request):
    return open_bank(getattr(request, "param", "sqlite"))


def complete(bank):
    with Session(bank.engine) as session, session.begin():
        current_job().complete_in(session)


def autocommit(bank):
    with bank.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        current_job().complete_in(connection)


@pytest.mark.parametrize(
    ("handler", "error"),
    [
        (lambda bank: complete(bank) or complete(bank), "called a second time"),
        (lambda bank: durable.step("pay", complete, bank), "is inside the step 'pay'"),
        (lambda bank: complete(bank) or durable.step("more", int), "comes after complete_in()"),
        (lambda bank: complete(bank) or durable.sleep("nap", 1), "comes after complete_in()"),
        (autocommit, "commits each statement by itself"),
        (lambda bank: current_job().complete_in(bank.engine), "and not a Engine"),
        (lambda bank: current_job().complete_in(None), "was given NoneType"),
    ],
)
def test_a_wrong_use_fails_the_job(fake_queue, bank, handler, error):
    handle = job(name="wrong")(lambda: handler(bank)).dispatch()
    assert [run.outcome for run in fake_queue.drain(allow_errors=True)] == ["failed"]
    assert error in handle.info().error


@pytest.mark.parametrize("bank", ["postgres", "mariadb", "sqlite"], indirect=True)
def test_the_table_is_created_apart_and_old_rows_are_pruned(fake_queue, bank):
    @job(max_attempts=1)
    def pay(then: str = ""):
        with Session(bank.engine) as session, session.begin():
            session.execute(text("UPDATE accounts SET cents = cents + 1"))
            current_job().complete_in(session)
            assert then != "roll back"
        assert then != "fail"

    def rows():
        return {id for (id,) in bank.run("SELECT job_id FROM queuekit_completions")}

    pay.dispatch("roll back")
    fake_queue.run(allow_errors=True)
    assert (rows(), bank.run("SELECT MAX(cents) FROM accounts")) == (set(), [(0,)])

    gone, failed = pay.dispatch(), pay.dispatch("fail")
    fake_queue.advance(timedelta(days=29), allow_errors=True)
    young = pay.dispatch()
    fake_queue.advance(timedelta(days=2))
    assert rows() == {gone.id, failed.id, young.id}
    last = pay.dispatch()
    fake_queue.run()
    assert rows() == {failed.id, young.id, last.id}
    assert failed.retry() and [run.outcome for run in fake_queue.run()] == ["succeeded"]
    assert bank.run("SELECT MAX(cents) FROM accounts") == [(4,)]


def test_a_value_that_was_lost_with_its_run_is_not_guessed(fake_queue, bank):
    @job(keep_result=3600)
    def pay() -> int:
        complete(bank)
        raise OSError("after the commit")

    handle = pay.dispatch()
    fake_queue.drain(allow_errors=True)
    with pytest.raises(
        queuekit.JobFailed, match="succeeded, but the run that completed it was lost"
    ):
        handle.result()


def test_alembic_leaves_the_table_alone():
    assert not include_name("queuekit_completions", "table", {})
