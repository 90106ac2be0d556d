# mypy: disable-error-code="import-not-found, untyped-decorator"
import os

from huey import RedisHuey, SqliteHuey

from benchmarks.adapters import setting, tally

URL = os.environ["BENCH_URL"]
huey = (
    SqliteHuey(filename=URL.removeprefix("sqlite:///"), results=False)
    if URL.startswith("sqlite")
    else RedisHuey(url=URL, results=False)
)


@huey.task()
def empty(number: int) -> None:
    tally.start(number)


def work() -> None:
    huey.create_consumer(workers=int(setting()), periodic=False).run()


def dispatch(number: int) -> None:
    empty(number)


def unfinished() -> int:
    return int(huey.pending_count())
