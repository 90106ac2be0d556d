"""A producer: `python -m tests.chaos.producer SEED JOBS_A_SECOND WORKLOAD...`"""

import asyncio
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from random import Random
from time import monotonic
from typing import Any

import queuekit
from queuekit import ConnectionFailed, OutcomeUnknown
from tests.chaos import ledger, witness, workloads

_ROUND = 0.1


class Sender:
    """Dispatches until the store accepts, and writes the ledger. Methods give the handles."""

    def __init__(self, loop: asyncio.Runner) -> None:
        self._loop = loop

    def one(self, call: Any) -> list[Any]:
        return self.send(call.dispatch)

    def many(self, calls: Iterable[Any]) -> list[Any]:
        return self.send(lambda: queuekit.dispatch_many(calls))

    def concurrently(self, calls: Iterable[Any]) -> list[Any]:
        async def gather() -> list[Any]:
            return await asyncio.gather(*(c.adispatch() for c in calls), return_exceptions=True)

        since = monotonic()
        results = self._loop.run(gather())
        for result in results:
            _note_doubt(result, since)
        return [handle for result in results for handle in self._finish(result)]

    def workflow(self, workflow: Any) -> Any:
        """Not all its jobs are meant to run, so its workload must account for them."""
        result = _attempt(workflow.dispatch)
        while isinstance(result, ConnectionFailed | OutcomeUnknown):
            time.sleep(0.05)
            result = _attempt(result.resend)
        return result

    def cancel(self, handle: Any) -> bool:
        while True:
            try:
                return handle.cancel()
            except (ConnectionFailed, OutcomeUnknown):
                time.sleep(0.05)

    def send(self, dispatch: Callable[[], Any]) -> list[Any]:
        return self._finish(_attempt(dispatch))

    def _finish(self, result: Any) -> list[Any]:
        while isinstance(result, ConnectionFailed | OutcomeUnknown):
            _accept(result.stored)
            result = _attempt(result.resend)
            if isinstance(result, Exception):
                time.sleep(0.05)
        if isinstance(result, BaseException):
            raise result
        handles = result if isinstance(result, list) else [result]
        _accept(handle.id for handle in handles if not handle.duplicate)
        return handles


def _attempt(dispatch: Callable[[], Any]) -> Any:
    since = monotonic()
    try:
        return dispatch()
    except (ConnectionFailed, OutcomeUnknown) as error:
        _note_doubt(error, since)
        return error


def _note_doubt(result: object, since: float) -> None:
    if isinstance(result, OutcomeUnknown):
        took = round((monotonic() - since) * 1000)
        ledger.write(ledger.DOUBTED, [(took, ledger.key(id)) for id in result.unsent])


def _accept(ids: Iterable[str]) -> None:
    ledger.write(ledger.ACCEPTED, [(0, ledger.key(id)) for id in ids])


def produce(seed: str, rate: str, *names: str) -> None:
    random, chosen = Random(seed), [workloads.load(name) for name in names]
    count = max(round(float(rate) * _ROUND / len(chosen)), 1)
    with asyncio.Runner() as loop:
        sender = Sender(loop)
        while not Path(ledger.STOP).exists():
            next_round = monotonic() + _ROUND
            if not Path(ledger.HOLD).exists():
                for workload in chosen:
                    workload.produce(sender, random, count)
            time.sleep(max(next_round - monotonic(), 0))


if __name__ == "__main__":
    witness.install()
    produce(*sys.argv[1:])
