# mypy: disable-error-code="import-not-found, untyped-decorator"
import os

import uvloop
from redis.asyncio import Redis
from taskiq_redis import RedisStreamBroker

from benchmarks.adapters import become, setting, tally

new_event_loop = uvloop.new_event_loop
broker = RedisStreamBroker(os.environ["BENCH_URL"])


@broker.task
async def empty(number: int) -> None:
    tally.start(number)


def work() -> None:
    flags = f"--workers 1 --max-async-tasks {setting()} --log-level WARNING --no-parse"
    become("taskiq", "worker", f"{__name__}:broker", *flags.split())


async def setup() -> None:
    await broker.startup()


async def dispatch(number: int) -> None:
    await empty.kiq(number)


adispatch = dispatch


async def unfinished() -> int:
    [group] = await Redis(connection_pool=broker.connection_pool).xinfo_groups(broker.queue_name)
    return int(group["lag"] + group["pending"])
