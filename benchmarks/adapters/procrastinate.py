# mypy: disable-error-code="import-not-found, untyped-decorator"
import os

import uvloop
from procrastinate import App, PsycopgConnector

from benchmarks.adapters import setting, tally

new_event_loop = uvloop.new_event_loop
app = App(connector=PsycopgConnector(conninfo=os.environ["BENCH_URL"], min_size=10, max_size=10))


@app.task
async def empty(number: int) -> None:
    tally.start(number)


async def work() -> None:
    async with app.open_async():
        await app.run_worker_async(concurrency=int(setting()), delete_jobs="successful")


async def setup() -> None:
    await app.open_async()
    await app.schema_manager.apply_schema_async()


async def dispatch(number: int) -> None:
    await empty.defer_async(number=number)


adispatch = dispatch


async def bulk(numbers: range) -> None:
    await empty.batch_defer_async(*({"number": number} for number in numbers))


async def unfinished() -> int:
    row = await app.connector.execute_query_one_async("SELECT count(*) FROM procrastinate_jobs")
    return int(row["count"])
