# mypy: disable-error-code="import-not-found, untyped-decorator"
import os

from celery import Celery
from redis import Redis

from benchmarks.adapters import setting, tally

URL = os.environ["BENCH_URL"]
QUIET = "--loglevel=WARNING", "--without-gossip", "--without-mingle", "--without-heartbeat"
app = Celery(broker=URL)
app.conf.update(task_acks_late=True, task_ignore_result=True)


@app.task
def empty(number: int) -> None:
    tally.start(number)


def work() -> None:
    app.worker_main(["worker", "--pool", "solo", "--prefetch-multiplier", setting(), *QUIET])


def dispatch(number: int) -> None:
    empty.delay(number)


def unfinished() -> int:
    with Redis.from_url(URL) as client:
        return sum(client.pipeline().llen("celery").hlen("unacked").execute())
