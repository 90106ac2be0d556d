"""Runs an adapter: `driver ADAPTER work`, or `driver ADAPTER produce`.

A producer answers requests, one JSON line each way. It does its own timing, so that the
pipe is never part of a figure. `driver.cjs` is the same for Node.
"""

import asyncio
import importlib
import inspect
import itertools
import json
import sys
from collections.abc import Awaitable, Callable
from time import monotonic
from typing import Any

BULK_SIZE = 1000
TASKS = 100


class Driver:
    def __init__(self, adapter: str) -> None:
        self.adapter = importlib.import_module(f"benchmarks.adapters.{adapter}")
        # Sync calls run outside the loop, as they do in a sync program.
        self.runner = asyncio.Runner(loop_factory=getattr(self.adapter, "new_event_loop", None))

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        if inspect.iscoroutinefunction(function):
            return self.runner.run(function(*arguments))
        return function(*arguments)

    def serve(self) -> None:
        if hasattr(self.adapter, "setup"):
            self.call(self.adapter.setup)
        for line in sys.stdin:
            request, *arguments = json.loads(line)
            print(json.dumps(getattr(self, request)(*arguments)), flush=True)

    def unfinished(self) -> int:
        return int(self.call(self.adapter.unfinished))

    def own(self, function: str, *arguments: Any) -> Any:
        """For a measure that only this adapter has."""
        return self.call(getattr(self.adapter, function), *arguments)

    def load(self, jobs: int) -> None:
        if hasattr(self.adapter, "bulk"):
            for first in range(0, jobs, BULK_SIZE):
                self.call(self.adapter.bulk, range(first, min(first + BULK_SIZE, jobs)))
        else:
            for number in range(jobs):
                self.call(self.adapter.dispatch, number)

    def send(self, number: int) -> float:
        """Dispatch one job, and give the time at which the call began."""
        if inspect.iscoroutinefunction(self.adapter.dispatch):
            return self.runner.run(self._asend(number))
        began = monotonic()
        self.adapter.dispatch(number)
        return began

    async def _asend(self, number: int) -> float:
        began = monotonic()
        await self.adapter.dispatch(number)
        return began

    def dispatch(self, seconds: float) -> tuple[int, float]:
        return self._repeat(self.adapter.dispatch, lambda call: call, seconds)

    def bulk(self, seconds: float) -> tuple[int, float]:
        calls, elapsed = self._repeat(
            self.adapter.bulk, lambda call: range(call * BULK_SIZE, (call + 1) * BULK_SIZE), seconds
        )
        return calls * BULK_SIZE, elapsed

    def adispatch(self, seconds: float) -> tuple[int, float]:
        return self._repeat(self.adapter.adispatch, lambda call: call, seconds, TASKS)

    def _repeat(
        self,
        function: Callable[[Any], Awaitable[None]],
        argument: Callable[[int], object],
        seconds: float,
        tasks: int = 1,
    ) -> tuple[int, float]:
        """Call `function` for about that long; give the number of calls and the time taken."""
        calls = itertools.count()
        began = monotonic()
        deadline = began + seconds

        async def task() -> None:
            while monotonic() < deadline:
                await function(argument(next(calls)))

        async def all_tasks() -> None:
            await asyncio.gather(*(task() for _ in range(tasks)))

        if inspect.iscoroutinefunction(function):
            self.runner.run(all_tasks())
        else:
            while monotonic() < deadline:
                function(argument(next(calls)))
        return next(calls), monotonic() - began


if __name__ == "__main__":
    driver = Driver(sys.argv[1])
    if sys.argv[2] == "work":
        driver.call(driver.adapter.work, *sys.argv[3:])
    else:
        driver.serve()
