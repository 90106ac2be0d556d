"""Who is measured. How each one is driven is in its file under `adapters/`."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Contender:
    name: str
    title: str
    setting: str
    """How it is set up. `{}` stands for the value of its main setting."""
    jobs: dict[str, int]
    """Its stores, each with the number of jobs that takes it a few seconds to drain."""
    packages: tuple[str, ...] = ()
    """What to install, the queue itself first. With none, it runs in the current environment."""
    calls: tuple[str, ...] = ("dispatch",)
    """The ways of dispatching that it offers."""
    runtime: Literal["python", "node"] = "python"
    flags: tuple[str, ...] = ()
    """Passed to its adapter's `work`."""
    values: tuple[object, ...] = ("",)
    """Those to try for its main setting. A trial gives the first one to the adapter."""

    @property
    def adapter(self) -> str:
        return self.name.removesuffix("-node")


EVERY_CALL = ("dispatch", "bulk", "adispatch")

QUEUEKIT = Contender(
    "queuekit",
    "queuekit",
    "defaults, with `--processes 1 --quiet`",
    {"redis": 200_000, "postgres": 100_000, "mariadb": 100_000, "sqlite": 100_000},
    calls=EVERY_CALL,
    flags=("--processes", "1", "--quiet"),
)

CONTENDERS = (
    QUEUEKIT,
    Contender(
        "dramatiq",
        "Dramatiq",
        "{} thread(s), prefetch 1,000",
        {"redis": 8_000},
        ("dramatiq[redis]", "hiredis"),
        values=(1, 2, 8),
    ),
    Contender(
        "taskiq",
        "Taskiq",
        "stream broker, {} tasks, no argument parsing, uvloop",
        {"redis": 6_000},
        ("taskiq", "taskiq-redis", "hiredis", "uvloop"),
        ("dispatch", "adispatch"),
        values=(100, 10, 1000),
    ),
    Contender(
        "huey",
        "Huey",
        "{} thread(s), no results; it removes a job before running it, and acknowledges nothing",
        {"redis": 6_000, "sqlite": 3_000},
        ("huey", "redis", "hiredis"),
        values=(1, 2, 4),
    ),
    Contender(
        "celery",
        "Celery",
        "solo pool, late acknowledgement, prefetch {}, no results",
        {"redis": 2_000},
        ("celery[redis]", "hiredis"),
        values=(100, 4, 1000),
    ),
    Contender(
        "rq",
        "RQ",
        "`SimpleWorker` (no fork), no results",
        {"redis": 500},
        ("rq", "hiredis"),
        ("dispatch", "bulk"),
    ),
    Contender(
        "bullmq",
        "BullMQ (Python)",
        "concurrency {}, `removeOnComplete`, uvloop",
        {"redis": 3_500},
        ("bullmq", "hiredis", "uvloop"),
        EVERY_CALL,
        values=(32, 8, 128),
    ),
    Contender(
        "bullmq-node",
        "BullMQ (Node)",
        "concurrency {}, `removeOnComplete`",
        {"redis": 35_000},
        ("bullmq", "ioredis"),
        EVERY_CALL,
        "node",
        values=(200, 50, 800),
    ),
    Contender(
        "pgqueuer",
        "PgQueuer",
        "asyncpg, uvloop, batches of {} (500 for wake)",
        {"postgres": 24_000},
        ("pgqueuer[asyncpg]", "uvloop"),
        EVERY_CALL,
        values=(2000, 500, 5000),
    ),
    Contender(
        "procrastinate",
        "Procrastinate",
        "concurrency {}, finished jobs deleted, uvloop",
        {"postgres": 500},
        ("procrastinate", "psycopg[binary]", "uvloop"),
        EVERY_CALL,
        values=(8, 2, 32),
    ),
    Contender(
        "graphile",
        "Graphile Worker (Node)",
        "concurrency 24, local queue of {}, batched completion",
        {"postgres": 100_000},
        ("graphile-worker",),
        EVERY_CALL,
        "node",
        values=(500, 2000, 5000),
    ),
    Contender(
        "classic",
        "One-row loop",
        "PyMySQL: lock one row with `SKIP LOCKED`, mark it, commit, run, delete; polls at 100 ms",
        {"mariadb": 1_500},
        ("pymysql", "sqlalchemy"),
        ("dispatch", "bulk"),
    ),
)

DURABLE_PEERS = (
    Contender("absurd", "Absurd", "", {}, ("absurd-sdk", "absurdctl", "psycopg[binary]")),
    Contender("dbos", "DBOS", "", {}, ("dbos",)),
)
"""These are measured only by `conditions.durable`, which tries several settings of each."""
