"""What a job costs PostgreSQL once 100,000 have passed while another transaction stays open."""

import time
from contextlib import closing

import psycopg

from benchmarks.conditions.bench import Rows, fresh, load, server_cpu_seconds
from benchmarks.stores import Server
from tests.servers import Postgres
from tests.support import App, wait_until

PASSED, SINGLE_JOBS, APART_SECONDS = 100_000, 200, 0.05


def measure(server: Server) -> Rows:
    if not isinstance(server, Postgres):
        return
    for title, options in {
        "": {},
        ", of priority 5": {"priority": 5},
        ", in a group": {"group": "g"},
    }.items():
        with (
            fresh(server) as app,
            closing(psycopg.connect(app.project.env["DATABASE_URL"])) as backup,
        ):
            app.worker("--quiet")
            wait_until(lambda: app.backend.read_records("worker"))
            yield f"Server's CPU for one job{title}, ms: before", one_job(server, app, options)
            backup.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
            load(app, PASSED, options=options)
            while any(app.counts()):
                time.sleep(1)
            yield f"Server's CPU for one job{title}, ms: after", one_job(server, app, options)


def one_job(server: Postgres, app: App, options: dict) -> str:
    """All that the server does while single jobs are dispatched, divided by them."""
    before = server_cpu_seconds(server)
    for _ in range(SINGLE_JOBS):
        load(app, 1, options=options)
        time.sleep(APART_SECONDS)
    return f"{1000 * (server_cpu_seconds(server) - before) / SINGLE_JOBS:.1f}"
