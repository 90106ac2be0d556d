# mypy: disable-error-code="import-not-found"
import os

import asyncpg
import uvloop
from pgqueuer import AsyncpgDriver, AsyncpgPoolDriver, Job, Queries, QueueManager

from benchmarks.adapters import setting, tally

URL = os.environ["BENCH_URL"]
new_event_loop = uvloop.new_event_loop
queries: Queries
pooled: Queries


async def empty(job: Job) -> None:
    tally.start(int(job.payload))


async def work() -> None:
    manager = QueueManager(Queries(AsyncpgDriver(await asyncpg.connect(URL))))
    manager.entrypoint("empty")(empty)
    await manager.run(batch_size=500 if os.environ["BENCH_MEASURE"] == "wake" else int(setting()))


async def setup() -> None:
    global queries, pooled
    queries = Queries(AsyncpgDriver(await asyncpg.connect(URL)))
    pooled = Queries(AsyncpgPoolDriver(await asyncpg.create_pool(URL, reset=_keep_session)))
    await queries.install()


async def _keep_session(connection: asyncpg.Connection) -> None:
    """Spare the pool its round trip after each use."""


async def dispatch(number: int) -> None:
    await queries.enqueue("empty", b"%d" % number)


async def adispatch(number: int) -> None:
    await pooled.enqueue("empty", b"%d" % number)


async def bulk(numbers: range) -> None:
    payloads = [b"%d" % number for number in numbers]
    await queries.enqueue(["empty"] * len(numbers), payloads, [0] * len(numbers))


async def unfinished() -> int:
    return sum(row.count for row in await queries.queue_size())
