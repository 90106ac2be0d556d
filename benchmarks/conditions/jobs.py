"""Copied into each project. A runner counts its jobs, and reports as it stops."""

import asyncio
import os
import random
import time

import ledger

import queuekit

times: list[float] = []
began: list[float] = []
"""When the jobs began that note in `times` when they end."""


@queuekit.job
def empty(text: str = "") -> None:
    times.append(time.time())


@queuekit.job
def numbered(number: int) -> None:
    times.append(time.time())


@queuekit.job(max_attempts=1)
def failing() -> None:
    empty()
    raise ValueError(f"number {len(times)}, as planned")


@queuekit.job
def waiting(seconds: float) -> None:
    empty()
    if seconds:
        time.sleep(seconds)


@queuekit.job
async def awaiting(seconds: float) -> None:
    empty()
    await asyncio.sleep(seconds)


@queuekit.job
def computing(seconds: float) -> None:
    empty()
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        sum(range(1000))


@queuekit.job
def timed(sent: float, note: bool) -> None:
    if note:
        ledger.record(waited=time.time() - sent)


@queuekit.job
def endless() -> None:
    ledger.record(id=queuekit.current_job().id)
    time.sleep(500)


@queuekit.job
def risky(seconds: float, crashes_within: tuple[float, float] | None = None) -> None:
    ledger.record(began=True)
    time.sleep(random.uniform(*crashes_within) if crashes_within else seconds)
    if crashes_within:
        os._exit(1)


@queuekit.job
def dispatching(count: int) -> None:
    for _ in range(count):
        numbered.dispatch(0)


async def nothing() -> int:
    return 0


@queuekit.job
def steps(count: int) -> None:
    began.append(time.time())
    for number in range(count):
        queuekit.durable.step(f"step {number}", int)
    empty()


@queuekit.job
async def async_steps(count: int) -> None:
    began.append(time.time())
    for number in range(count):
        await queuekit.durable.astep(f"step {number}", nothing)
    empty()


@queuekit.on("process_stop")
def report() -> None:
    if times:
        ledger.record(jobs=len(times), first=(began or times)[0], last=times[-1])
