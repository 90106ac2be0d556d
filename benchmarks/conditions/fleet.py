"""What 30 workers take of a default PostgreSQL's connections."""

import time
from contextlib import closing

import psycopg

from benchmarks.conditions.bench import Rows, fresh, load
from benchmarks.stores import Server
from tests.servers import Postgres
from tests.support import wait_until

WORKERS, RUNNERS, JOBS, SETTLE_SECONDS = 30, 2, 20_000, 5
COUNT = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'queuekit'"


def measure(server: Server) -> Rows:
    if isinstance(server, Postgres):
        with Postgres(durable=True, options={"max_connections": 100}) as with_default_limit:
            yield from connections(with_default_limit)


def connections(server: Postgres) -> Rows:
    with fresh(server) as app, closing(psycopg.connect(server.url, autocommit=True)) as watcher:

        def ask(query: str) -> int:
            return int(next(watcher.execute(query))[0])

        allowed = ask("SHOW max_connections")
        app.backend.migrate()
        workers = [app.worker("--quiet", "--processes", RUNNERS) for _ in range(WORKERS)]
        wait_until(lambda: len(app.backend.read_records("worker")) == WORKERS, 300)
        time.sleep(SETTLE_SECONDS)
        yield "Connections that the server allows", str(allowed)

        # Every runner dispatches, so that it needs a connection of its own.
        load(app, JOBS, "dispatching", {"max_attempts": 1}, count=1)
        peak = 0
        while any(app.counts()[:3]):
            peak = max(peak, ask(COUNT))
            time.sleep(0.2)
        yield "Under load: the most in use", str(peak)
        yield "Under load: jobs that failed", str(app.counts()[3])
        refused = sum(worker.output.count("keeps trying") for worker in workers)
        yield "Under load: calls of a supervisor that failed", str(refused)

        app.backend.close()
        time.sleep(SETTLE_SECONDS)
        idle = []
        for _ in range(100):
            idle.append(ask(COUNT))
            time.sleep(0.1)
        yield "Idle for 10 s: the most in use", str(max(idle))
        yield "Idle: left for the application", str(allowed - max(idle))
