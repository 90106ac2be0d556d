# mypy: disable-error-code="import-not-found"
import os

import uvloop
from bullmq import Job, Queue, Worker

from benchmarks.adapters import setting, tally

URL = os.environ["BENCH_URL"]
new_event_loop = uvloop.new_event_loop
queue: Queue


async def empty(job: Job, token: str) -> None:
    tally.start(job.data["number"])


async def work() -> None:
    options = {"connection": URL, "concurrency": int(setting()), "autorun": False}
    await Worker("bench", empty, options).run()


async def setup() -> None:
    global queue
    queue = Queue("bench", {"connection": URL, "defaultJobOptions": {"removeOnComplete": True}})


async def dispatch(number: int) -> None:
    await queue.add("empty", {"number": number})


adispatch = dispatch


async def bulk(numbers: range) -> None:
    await queue.addBulk([{"name": "empty", "data": {"number": number}} for number in numbers])


async def unfinished() -> int:
    return int(await queue.getJobCountByTypes("waiting", "active", "delayed", "failed"))
