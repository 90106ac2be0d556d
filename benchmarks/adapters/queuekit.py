import json
import os
import subprocess
import sys

import queuekit
from benchmarks.adapters import become, tally


@queuekit.job
def empty(number: int) -> None:
    tally.start(number)


@queuekit.job
async def empty_async(number: int) -> None:
    tally.start(number)


chosen = globals()[os.environ.get("BENCH_JOB", "empty")]


def work(*flags: str) -> None:
    become("queuekit", "work", "--import", __name__, *flags)


def dispatch(number: int) -> None:
    chosen.dispatch(number)


async def adispatch(number: int) -> None:
    await chosen.adispatch(number)


def bulk(numbers: range) -> None:
    queuekit.dispatch_many(chosen.bind(number) for number in numbers)


def unfinished() -> int:
    stats = subprocess.check_output([sys.executable, "-m", "queuekit", "stats", "--json"])
    queues = json.loads(stats)["queues"].values()
    states = ("ready", "delayed", "running", "failed")
    return sum(queue[state] for queue in queues for state in states)
