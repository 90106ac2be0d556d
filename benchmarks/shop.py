"""An application on SQLAlchemy, whose transactions and queries are timed.

It answers requests as `adapters/driver.py` does. It imports queuekit only if `BENCH_JOB` is set.
"""

import itertools
import json
import os
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from importlib import import_module
from typing import Any
from unittest import mock

from sqlalchemy import create_engine, insert, make_url, select, text
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

CONNECTIONS = 100
DRIVERS = {"postgresql": "postgresql+psycopg", "mysql": "mysql+pymysql", "sqlite": "sqlite"}

jobs: Any = import_module("benchmarks.adapters.queuekit") if "BENCH_JOB" in os.environ else None
url = make_url(os.environ["BENCH_URL"])
engine = create_engine(url.set(drivername=DRIVERS[url.get_backend_name()]), pool_size=CONNECTIONS)


class Base(DeclarativeBase):
    pass


class Order(Base):
    __tablename__ = "orders"

    id: Mapped[int] = mapped_column(primary_key=True)
    total: Mapped[int]


def setup() -> None:
    Base.metadata.create_all(engine)
    if engine.name == "sqlite":  # as queuekit would leave it, so that every case starts alike
        with engine.connect() as connection:
            connection.exec_driver_sql("PRAGMA journal_mode=WAL")
    if not jobs and "queuekit" in sys.modules:
        raise RuntimeError("queuekit is loaded in the process that it is compared with")


def unfinished() -> int:
    return int(jobs.unfinished())


def cpu_seconds() -> float:
    return time.process_time()


def place_order(dispatches: int, notify: bool = False) -> None:
    with Session(engine) as session, session.begin():
        session.add(Order(total=1))
        session.flush()
        for number in range(dispatches):
            jobs.dispatch(number)
        if notify:
            session.execute(text("NOTIFY orders"))


def orders(count: int, dispatches: int) -> list[float]:
    """The seconds that each of these transactions took."""
    times = [time.perf_counter()]
    for _ in range(count):
        place_order(dispatches)
        times.append(time.perf_counter())
    return [after - before for before, after in itertools.pairwise(times)]


def statements(dispatches: int) -> int:
    """What the database runs on the application's connection for one order, by its own count."""
    seen: list[object] = []
    with engine.connect() as connection:  # the pool's only one, so the order gets it too
        driver: Any = connection.connection.driver_connection
    if engine.name == "mysql":
        before = _questions(driver)
        place_order(dispatches)
        return _questions(driver) - before - 2  # less the question itself and the pool's reset
    if engine.name == "sqlite":
        driver.set_trace_callback(seen.append)
    else:
        driver.execute("SET log_statement = 'all'; SET client_min_messages = log")
        driver.commit()
        driver.add_notice_handler(seen.append)
    place_order(dispatches)
    return len(seen)


def _questions(driver: Any) -> int:
    with driver.cursor() as cursor:
        cursor.execute("SHOW SESSION STATUS LIKE 'Questions'")
        return int(cursor.fetchone()[1])


def delay_flushes(microseconds: int) -> None:
    """Have PostgreSQL wait before each flush of its log, as it would on a slower disk."""
    os.environ["PGOPTIONS"] = f"-c commit_delay={microseconds} -c commit_siblings=0"
    engine.dispose()


def crowd(seconds: float, notify: str) -> tuple[int, float]:
    """Each connection places orders for that long. Gives their number, and the time taken."""
    began: list[float] = []
    ready = threading.Barrier(CONNECTIONS, lambda: began.append(time.monotonic()))

    def customer(_: int) -> int:
        with engine.connect():
            ready.wait(60)
        count = 0
        while time.monotonic() < began[0] + seconds:
            place_order(1, notify == "inside")
            count += 1
        return count

    # No setting turns queuekit's notifications off.
    silenced = mock.patch("queuekit_sql.notifying.Notifier.notify", lambda self, queues: None)
    with nullcontext() if notify == "after" else silenced, ThreadPoolExecutor(CONNECTIONS) as pool:
        return sum(pool.map(customer, range(CONNECTIONS))), time.monotonic() - began[0]


def queries(kind: str, count: int) -> float:
    """The CPU seconds of one such query, as the mean of `count`."""
    read, write = select(Order).where(Order.id == 1), insert(Order).values(total=1)
    with Session(engine) as session, engine.connect() as connection:

        def add() -> None:
            session.add(Order(total=1))
            session.flush()

        kinds: dict[str, Callable[[], object]] = {
            "Session read": lambda: session.scalars(read).all(),
            "Session write": add,
            "Core read": lambda: connection.execute(read).all(),
            "Core write": lambda: connection.execute(write),
            "Session begin, write and commit": lambda: place_order(0),
        }
        query = kinds[kind]
        query()
        began = time.thread_time()
        for _ in range(count):
            query()
        return (time.thread_time() - began) / count


if __name__ == "__main__":
    setup()
    for line in sys.stdin:
        request, *arguments = json.loads(line)
        print(json.dumps(globals()[request](*arguments)), flush=True)
