"""Mostly instant jobs, with some that are slow, delayed, urgent, retried or bound to fail."""

import asyncio
import time

from queuekit import current_job, job
from tests.chaos import ledger

_DOOMED_ATTEMPTS = 2


@job
def instant() -> None:
    with ledger.run():
        pass


@job(queue="slow")
def slow(seconds: float) -> None:
    with ledger.run():
        time.sleep(seconds)


@job(queue="slow")
async def slow_async(seconds: float) -> None:
    with ledger.run():
        await asyncio.sleep(seconds)


@job(backoff=0.1)
def flaky() -> None:
    with ledger.run():
        if current_job().attempt == 1:
            raise ValueError("the first attempt fails")


@job(backoff=0, max_attempts=_DOOMED_ATTEMPTS)
def doomed() -> None:
    with ledger.run():
        raise ValueError("every attempt fails")


def produce(sender, random, count: int) -> None:
    # At any rate of jobs, some are running when a fault strikes, and a few outlast a lease.
    seconds = 4.0 if random.random() < 0.005 else random.uniform(0.01, 0.1)
    sender.one(random.choice([slow, slow_async]).bind(seconds))
    delayed, urgent = instant.options(delay=random.random()), instant.options(priority=5)
    odd = [random.choice([flaky, doomed, delayed, delayed, urgent]).bind() for _ in range(3)]
    sender.concurrently(odd)
    sender.many([instant.bind()] * max(count - 4, 1))


def check(evidence):
    for failed in evidence.failed:
        if failed.name.startswith(__name__) and not failed.attempts.error.startswith("Crashed"):
            if failed.name != doomed.name:
                yield f"{failed.name} {failed.id} was failed by: {failed.attempts.error}"
            elif failed.attempts.count < _DOOMED_ATTEMPTS:
                yield f"{failed.name} {failed.id} was failed with attempts to spare"
