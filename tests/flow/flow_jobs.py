"""Copied into a test's project as `jobs`. Each job is there twice: `name` and `name_async`."""

import asyncio
import fcntl
import time
from pathlib import Path

import ledger

from queuekit import current_job, job

HERE = Path(__file__).parent


def steps(key, n, gate, failures):
    """Yields while it waits. A gate opens for all attempts by name, or for one as `name.2`."""
    now = current_job()
    facts = {"job": now.name[5:], "id": now.id, "attempt": now.attempt, "queue": now.queue}
    facts |= {"key": key, "n": n, "tick": now.scheduled_at and now.scheduled_at.timestamp()}
    with open(HERE / f"{key}.lock", "w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            ledger.record(event="overlap", **facts)
        ledger.record(event="start", **facts)
        yield
        gates = [HERE / f"{name}.open" for name in (gate, f"{gate}.{now.attempt}")]
        while gate and not any(path.exists() for path in gates):
            yield
    if now.attempt <= failures:
        raise ValueError("it went wrong")
    ledger.record(event="end", **facts)


def define(name, **options):
    def run(key: str = "a", n: int = 0, gate: str = "", failures: int = 0):
        for _ in steps(key, n, gate, failures):
            time.sleep(0.005)

    async def run_async(key: str = "a", n: int = 0, gate: str = "", failures: int = 0):
        for _ in steps(key, n, gate, failures):
            await asyncio.sleep(0.005)

    for suffix, function in (("", run), ("_async", run_async)):
        globals()[name + suffix] = job(name=f"jobs.{name}{suffix}", **options)(function)


define("plain")
define("unique", unique="{key}", backoff=0)
define("held", unique="{key}", unique_until="finished", concurrency=1, max_attempts=1)
define("debounced", unique="{key}", debounce=3600)
define("latest", unique="{key}", debounce=0.05, backoff=3600, max_attempts=2)
define("fair", group="tenant:{key}")
define("single", group="tenant:{key}", concurrency=1)
define("mailed", group="tenant:{key}", concurrency=1, queue="mail")
define("pair", group="tenant:{key}", concurrency=2)
define("rated", group="api", rate="4/0.5s", max_attempts=1)
define("rated_hourly", group="api", rate="2/hour")
define("ordered", group="{key}", ordered=True, max_attempts=2, backoff=0.1)
define("resting", group="{key}", throttle_errors="2/hour", max_attempts=1)
define("napping", throttle_errors="2/second", max_attempts=1)
