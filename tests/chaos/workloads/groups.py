"""Unique keys, and groups with a limit or an order.

The high bits of a job's number are its key or group, and the low ones are its own.
"""

import asyncio
import itertools
import os
import time
from collections import Counter, defaultdict
from contextlib import contextmanager

from queuekit import job
from tests.chaos import ledger

_LOW = 32
_LIMITS = {"unique": 1, "limited": 2, "ordered": 1}
_SHARE = 0.25
"""Of the rounds. These jobs cost far more than plain ones, and would pile up on a small machine."""
_serials = itertools.count()


@contextmanager
def _noted(topic: str, number: int):
    with ledger.run():
        ledger.note(f"{topic} began", number)
        yield
        ledger.note(f"{topic} ended", number)


@job(queue="groups", unique="{key}", unique_until="finished")
def unique(key: int, number: int) -> None:
    with _noted("unique", number):
        time.sleep(0.002)


@job(queue="groups", group="limited:{group}", concurrency=2)
async def limited(group: int, number: int) -> None:
    with _noted("limited", number):
        await asyncio.sleep(0.005)


@job(queue="groups", group="ordered:{group}", ordered=True)
def ordered(group: int, number: int) -> None:
    with _noted("ordered", number):
        pass


def produce(sender, random, count: int) -> None:
    def numbered(job, group):
        return job.bind(group, group << _LOW | random.getrandbits(_LOW))

    if random.random() > _SHARE:
        return
    # Each producer has its own ordered group, since only it knows the order.
    serial = next(_serials)
    own = (os.getpid() & 0xFFFF) << 16 | serial & 0xFFFF
    group = own & ~0xF
    calls = [numbered(unique, random.randrange(3)) for _ in range(2)]
    calls += [numbered(limited, serial % 4) for _ in range(3)]
    sender.many([*calls, *(ordered.bind(group, group << _LOW | 2 * serial + n) for n in range(2))])


def check(evidence):
    for failed in evidence.failed:
        if failed.name.startswith(__name__) and not failed.attempts.error.startswith("Crashed"):
            yield f"{failed.name} {failed.id} was failed by: {failed.attempts.error}"
    for topic, limit in _LIMITS.items():
        for group, runs in _single_runs(evidence, topic).items():
            steps = sorted([*((b, 1) for b, _, _ in runs), *((e, -1) for _, e, _ in runs)])
            if (most := max(itertools.accumulate(step for _, step in steps))) > limit:
                yield f"{most} {topic} jobs of {group} ran at once"
            numbers = [number for _, _, number in sorted(runs)]
            if topic == "ordered" and numbers != sorted(numbers):
                yield f"The ordered jobs of {group} ran as {numbers}"


def _single_runs(evidence, topic: str) -> dict[int, list[tuple[float, float, int]]]:
    """By key or group. A job that ran twice may have gone on after its lease, and is left out."""
    starts, ends = evidence.notes(f"{topic} began"), evidence.first_noted(f"{topic} ended")
    times, runs = Counter(entry.job for entry in starts), defaultdict(list)
    for entry in starts:
        if times[entry.job] == 1 and entry.job in ends:
            runs[entry.job >> _LOW].append((entry.time, ends[entry.job], entry.job))
    return runs
