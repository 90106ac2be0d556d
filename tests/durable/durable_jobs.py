"""Copied into a test's project as `jobs`."""

import asyncio
import os
import time
from pathlib import Path

import ledger

from queuekit import batch, current_job, durable, job

HERE = Path(__file__).parent


def effect(name: str, value=None, gate: str = ""):
    ledger.record(event="ran", id=current_job().id, step=name)
    while gate and not (HERE / f"{gate}.{current_job().attempt}.open").exists():
        time.sleep(0.005)
    return value


def step(name, value=None, gate=""):
    """The ledger gets a line when the body runs, and another when the call has returned."""
    value = durable.step(name, effect, name, value, gate)
    ledger.record(event="returned", id=current_job().id, step=name)
    return value


async def astep(name, value=None):
    async def body():
        effect(name)
        await asyncio.sleep(0.01)
        return value

    value = await durable.astep(name, body)
    ledger.record(event="returned", id=current_job().id, step=name)
    return value


@job(queue="children", backoff=0.1, max_attempts=None)
def square(n: int) -> int:
    return n * n


@job(keep_result=600, backoff=0.1, max_attempts=None)
def workflow(n: int) -> int:
    total = step("first", n)
    durable.sleep("nap", 0.05)
    total += durable.wait_for(f"go:{n}")
    total += step("second", 2 * n)
    total += sum(durable.call("squares", batch(square.bind(n + k) for k in range(3))))
    return total + step("last", 1)


@job(keep_result=600, backoff=0.1, max_attempts=None)
async def aworkflow(n: int) -> int:
    squares = batch(square.bind(n + k) for k in range(3))
    *values, _, members = await asyncio.gather(
        astep("first", n),
        durable.await_for(f"go:{n}"),
        astep("second", 2 * n),
        durable.asleep("nap", 0.05),
        durable.acall("squares", squares),
    )
    return sum(values) + sum(members) + await astep("last", 1)


def expected(n):
    return n + 1000 + 2 * n + sum((n + k) ** 2 for k in range(3)) + 1


def _wait(name: str, timeout: float | None = None, gate: str = ""):
    step("prepare", {"api_key": "opensesame", "plain": 1})
    try:
        return durable.wait_for(name, timeout)
    except durable.WaitTimeout:
        return "timed out"
    finally:
        effect("unwinding", gate=gate)


waiter = job(name="jobs.waiter", keep_result=600)(_wait)


@job(keep_result=600, group="line", ordered=True)
def in_line(name: str, gate: str = ""):
    value = _wait(name, gate=gate)
    return value, durable.call("square", square.bind(3)), step("done")


@job(keep_result=600, concurrency=1)
def one_at_a_time(name: str):
    return durable.wait_for(name)


@job(keep_result=600)
def slow_value():
    return durable.step("value", lambda: effect("value", current_job().attempt, gate="value"))


@job(keep_result=600, max_attempts=2, backoff=0, timeout=1)
def stumbling(how: str, steps: int):
    """Each run saves one more step, and then goes wrong."""
    for number in range(steps):
        if step(f"step {number}", current_job().attempt) == current_job().attempt:
            os._exit(1) if how == "crash" else time.sleep(600)
    return steps


@job(keep_result=600)
def many_steps(count: int, size: int, name: str):
    total = sum(len(step(f"step {n}", "x" * size)) for n in range(count))
    return total + durable.wait_for(name)


@job(keep_result=600)
def caller():
    return durable.call("inner", batch([one_at_a_time.bind("never"), square.bind(2)]))


@job(keep_result=600, max_attempts=1)
def needs_fix():
    step("first")
    return durable.step("second", lambda: (HERE / "fixed").read_text())


@job(keep_result=600)
def release(name: str):
    """RELEASE stands for the version of the code."""
    if os.environ["RELEASE"] == "old":
        values = [step(each, each) for each in ("a", "b", "removed")]
        durable.sleep("dropped nap", 0)
    else:
        values = [step(each, each.upper()) for each in ("added", "b", "a")]
    return [*values, durable.wait_for(name)]
