import json
import os
import subprocess
import sys
import time

import queuekit
from benchmarks.adapters import become, tally


@queuekit.job
def empty(number: int) -> None:
    tally.start(number)


@queuekit.job
async def empty_async(number: int) -> None:
    tally.start(number)


@queuekit.job(unique=True)
def unique(number: int) -> None:
    tally.start(number)


@queuekit.job(group="tenant:{tenant}")
def grouped(number: int, tenant: int) -> None:
    tally.start(number)


@queuekit.job(group="tenant:{tenant}", concurrency=1)
def limited(number: int, tenant: int) -> None:
    tally.start(number)


@queuekit.job(group="tenant:{tenant}")
def slow(tenant: str) -> None:
    time.sleep(0.01)


@queuekit.job(keep_result=3600)
def keeping(number: int) -> int:
    tally.start(number)
    return number


@queuekit.job(backoff=0)
def failing_once(number: int) -> None:
    is_first = queuekit.current_job().attempt == 1
    tally.start(2 * number + is_first)
    if is_first:
        raise ValueError(f"number {number}, as planned")


@queuekit.job
def dispatching(number: int) -> None:
    tally.start(2 * number)
    empty.dispatch(2 * number + 1)


GROUPS = 10_000
chosen = globals()[os.environ.get("BENCH_JOB", "empty")]


def work(*flags: str) -> None:
    become("queuekit", "work", "--import", __name__, *flags)


def dispatch(number: int) -> None:
    chosen.dispatch(number)


async def adispatch(number: int) -> None:
    await chosen.adispatch(number)


def bulk(numbers: range) -> None:
    if chosen in (grouped, limited):
        queuekit.dispatch_many(chosen.bind(number, number % GROUPS) for number in numbers)
    else:
        queuekit.dispatch_many(chosen.bind(number) for number in numbers)


def send_batch(members: int) -> float:
    """The seconds that it took. The callback is the job numbered after the last member."""
    began = time.monotonic()
    queuekit.batch(map(empty.bind, range(members)), then=empty.bind(members)).dispatch()
    return time.monotonic() - began


def send_chain(steps: int) -> None:
    queuekit.chain(*map(empty.bind, range(steps))).dispatch()


def send_backlog(jobs: int) -> None:
    queuekit.dispatch_many([slow.bind("large")] * jobs)


def send_for_new_tenant(tenant: int) -> float:
    """The time at which the call began."""
    began = time.monotonic()
    grouped.dispatch(0, tenant)
    return began


def unfinished() -> int:
    stats = subprocess.check_output([sys.executable, "-m", "queuekit", "stats", "--json"])
    queues = json.loads(stats)["queues"].values()
    states = ("ready", "delayed", "waiting", "running", "failed")
    return sum(queue[state] for queue in queues for state in states)
