"""Workers share a server's connections with each other and with the application."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import psycopg
import pytest
from sqlalchemy import make_url

from queuekit import ConnectionFailed
from queuekit.settings.connections import Configuration
from tests.support import wait_until

pytestmark = pytest.mark.stores("postgres")

FANNING = """
import ledger
from queuekit import job

@job(max_attempts=1)
def leaf(n: int):
    ledger.record(n=n)

@job(max_attempts=1)
def fan(n: int):
    leaf.dispatch(n)
"""


@pytest.fixture
def limited(store, make_app):
    """Gives an application, and settings for its store under a role with so many connections."""
    role, server = store.prefix, store.server

    def limited(connections):
        app = make_app(store.env)
        app.backend.migrate()
        server.execute(f"CREATE ROLE {role} LOGIN PASSWORD 'x' CONNECTION LIMIT {connections}")
        server.execute(f"GRANT pg_read_all_data, pg_write_all_data TO {role}")
        url = make_url(store.env["DATABASE_URL"]).set(username=role, password="x")
        return app, store.env | {"DATABASE_URL": url.render_as_string(hide_password=False)}

    return limited


def in_use(store):
    query = f"SELECT count(*) FROM pg_stat_activity WHERE usename = '{store.prefix}'"
    return store.server.execute(query)[0][0]


@pytest.mark.parametrize("limit", [50, 6])
def test_workers_make_do_with_what_there_is_and_give_back_all_but_two(store, limited, limit):
    app, env = limited(limit)
    app.project.write("jobs.py", FANNING)
    workers = [app.worker("--processes", 2, "--concurrency", 8, env=env) for _ in range(2)]
    app.send_many("fan", [{"n": n} for n in range(3000)])
    app.wait_until_empty(150)
    assert sorted(each["n"] for each in app.records()) == list(range(3000))
    wait_until(lambda: in_use(store) == 2 * len(workers))
    assert not any("keeps trying" in worker.output for worker in workers)


def test_a_call_waits_for_a_free_connection_and_then_names_the_cause(limited, tmp_path):
    _, env = limited(1)

    def backend(timeout):
        settings = Configuration(env | {"DATABASE_TIMEOUT": timeout}, tmp_path, {})
        return closing(settings.connection().backend)

    with ExitStack() as stack, ThreadPoolExecutor(1) as thread:
        only = stack.enter_context(psycopg.connect(env["DATABASE_URL"]))
        waiting = thread.submit(stack.enter_context(backend("60")).counts)
        with backend("0.3") as hasty, pytest.raises(ConnectionFailed, match="max_connections"):
            hasty.counts()
        only.close()
        assert waiting.result() == {}
