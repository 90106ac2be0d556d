# mypy: disable-error-code="import-not-found"
import os

from redis import Redis
from rq import Queue, SimpleWorker

from benchmarks.adapters import tally

client = Redis.from_url(os.environ["BENCH_URL"])
queue = Queue(connection=client)


def empty(number: int) -> None:
    tally.start(number)


def work() -> None:
    SimpleWorker([queue], connection=client).work(logging_level="WARNING")


def dispatch(number: int) -> None:
    queue.enqueue(empty, number, result_ttl=0)


def bulk(numbers: range) -> None:
    queue.enqueue_many([Queue.prepare_data(empty, (number,), result_ttl=0) for number in numbers])


def unfinished() -> int:
    return int(queue.count + queue.started_job_registry.count + queue.failed_job_registry.count)
