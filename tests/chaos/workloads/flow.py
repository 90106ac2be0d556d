"""Unique keys, groups with a limit or an order, and batches of chains whose members add members.

A job's number is its set's in the high bits, and its own in the low ones.
"""

import asyncio
import itertools
import math
import os
import time
from collections import Counter, defaultdict
from contextlib import contextmanager

from queuekit import batch, chain, current_batch, job
from tests.chaos import ledger

_LOW = 32
_LIMITS = {"unique": 1, "limited": 2, "ordered": 1}
_CHAINS, _ADDED = 2, 2
_SHARE = 0.25
"""Of the rounds. These jobs cost far more than plain ones, and would pile up on a small machine."""
_serials = itertools.count()


@contextmanager
def _noted(topic: str, number: int):
    with ledger.run():
        ledger.note(f"{topic} began", number)
        yield
        ledger.note(f"{topic} ended", number)


@job(queue="flow", unique="{key}", unique_until="finished")
def unique(key: int, number: int) -> None:
    with _noted("unique", number):
        time.sleep(0.002)


@job(queue="flow", group="limited:{group}", concurrency=2)
async def limited(group: int, number: int) -> None:
    with _noted("limited", number):
        await asyncio.sleep(0.005)


@job(queue="flow", group="ordered:{group}", ordered=True)
def ordered(group: int, number: int) -> None:
    with _noted("ordered", number):
        pass


@job(queue="flow")
def first(number: int) -> None:
    with _noted("first", number):
        pass


@job(queue="side")
def second(number: int) -> None:
    with _noted("second", number):
        current_batch().add(added.bind(number + n) for n in range(_ADDED))


@job(queue="flow")
async def added(number: int) -> None:
    with _noted("added", number):
        pass


@job(queue="flow")
def callback(topic: str, number: int) -> None:
    with _noted(topic, number):
        pass


def produce(sender, random, count: int) -> None:
    def numbered(job, group):
        return job.bind(group, group << _LOW | random.getrandbits(_LOW))

    if random.random() > _SHARE:
        return
    # Each producer has its own ordered group and batches, since only it knows their order.
    serial = next(_serials)
    own = (os.getpid() & 0xFFFF) << 16 | serial & 0xFFFF
    group = own & ~0xF
    calls = [numbered(unique, random.randrange(3)) for _ in range(2)]
    calls += [numbered(limited, serial % 4) for _ in range(3)]
    sender.many([*calls, *(ordered.bind(group, group << _LOW | 2 * serial + n) for n in range(2))])

    number = own << _LOW
    numbers = [number + n * _ADDED for n in range(max(count // 16, _CHAINS))]
    members = [chain(first.bind(n), second.bind(n)) for n in numbers]
    then, finally_ = callback.bind("then", number), callback.bind("finally", number)
    sender.workflow(batch(members, then=then, finally_=finally_))
    ledger.note("batch", number + len(members))


def check(evidence):
    crashed = False
    for failed in evidence.failed:
        if failed.name.startswith(__name__):
            crashed = True
            if not failed.attempts.error.startswith("Crashed"):
                yield f"{failed.name} {failed.id} was failed by: {failed.attempts.error}"
    for topic, limit in _LIMITS.items():
        for group, runs in _single_runs(evidence, topic).items():
            steps = sorted([*((b, 1) for b, _, _ in runs), *((e, -1) for _, e, _ in runs)])
            if (most := max(itertools.accumulate(step for _, step in steps))) > limit:
                yield f"{most} {topic} jobs of {group} ran at once"
            numbers = [number for _, _, number in sorted(runs)]
            if topic == "ordered" and numbers != sorted(numbers):
                yield f"The ordered jobs of {group} ran as {numbers}"
    yield from _check_batches(evidence, crashed)


def _check_batches(evidence, crashed: bool):
    """A job that was failed for crashes can keep its batch from succeeding."""
    topics = "first ended", "second began", "second ended", "added ended", "then began"
    at = {topic: _earliest(evidence, topic) for topic in (*topics, "finally began")}
    for number, began in at["second began"].items():
        if at["first ended"].get(number, math.inf) > began:
            yield f"The second step of chain {number:x} began before the first had ended"
    for entry in evidence.notes("batch"):
        number = entry.job >> _LOW << _LOW
        size = entry.job - number
        ends = [at["added ended"].get(number + n, math.inf) for n in range(size * _ADDED)]
        ends += [at["second ended"].get(number + n * _ADDED, math.inf) for n in range(size)]
        if at["then began"].get(number, math.inf) < max(ends):
            yield f"`then` of batch {number:x} began before its members had ended"
        if number not in at["then began"] and not crashed:
            yield f"Batch {number:x} never succeeded"
        if number not in at["finally began"] and not _callback_failed(evidence, number):
            yield f"Batch {number:x} never ended"


def _callback_failed(evidence, number: int) -> bool:
    return any(
        job.name == callback.name and b"%d" % number in job.payload for job in evidence.failed
    )


def _earliest(evidence, topic: str) -> dict[int, float]:
    return {entry.job: entry.time for entry in reversed(evidence.notes(topic))}


def _single_runs(evidence, topic: str) -> dict[int, list[tuple[float, float, int]]]:
    """By set. A job that ran twice may have gone on after its lease, and so is left out."""
    starts, ends = evidence.notes(f"{topic} began"), _earliest(evidence, f"{topic} ended")
    times, runs = Counter(entry.job for entry in starts), defaultdict(list)
    for entry in starts:
        if times[entry.job] == 1 and entry.job in ends:
            runs[entry.job >> _LOW].append((entry.time, ends[entry.job], entry.job))
    return runs
