"""Delivers the outbox rows that their producers could not."""

import logging
import secrets
from collections.abc import Sequence
from itertools import groupby
from time import monotonic

import msgspec
from msgspec.structs import replace

from queuekit.contracts import BATCH_JOBS, Attempts, Envelope, Outcome, Reserved, Settlement, retry
from queuekit.dispatch.outbox_cancelling import block_arrival
from queuekit.dispatch.outbox_rows import OUTBOX, unwrap
from queuekit.dispatch.outbox_workflows import Transit, read_work
from queuekit.dispatch.transfer import transfer
from queuekit.errors import WriteRefused
from queuekit.lifecycle import previous, refusals, uncommitted
from queuekit.lifecycle.cancelling import UNFINISHED
from queuekit.lifecycle.follow_ups import FOLLOW_UP
from queuekit.settings.connections import Connection, configuration

log = logging.getLogger("queuekit")

_AFTER_REFUSAL = 300.0
"""Seconds until a job that its store has refused is offered again, in case a limit was raised."""


def deliver(source: Connection, queue: str, seconds: float) -> int:
    """Relay the ready rows of one outbox queue for up to so long, and count them."""
    return _Relay(source, queue).deliver(monotonic() + seconds)


class _Relay:
    def __init__(self, source: Connection, queue: str) -> None:
        self._source, self._queue = source, queue
        self._destination = configuration().connection(queue.removeprefix(OUTBOX))
        self._transit = Transit(source.backend, queue, self._destination.backend)

    def deliver(self, deadline: float) -> int:
        self._destination.backend.survey()  # While it is down, the rows stay untouched.
        count = 0
        while monotonic() < deadline and (rows := self._reserve()):
            try:
                # Workflows take several writes, so the rows are settled run by run, in order.
                for _, run in groupby(list(rows), lambda row: row.name == FOLLOW_UP):
                    some = list(run)
                    count += self._deliver(some)
                    del rows[: len(some)]
                    if monotonic() >= deadline:
                        break
            finally:
                self._settle([], [retry.hand_back(row) for row in rows])
        return count

    def _reserve(self) -> list[Reserved]:
        source = self._source
        return source.backend.reserve(
            self._queue, BATCH_JOBS, secrets.token_hex(16), source.lease
        ).jobs

    def _deliver(self, rows: Sequence[Reserved]) -> int:
        readable, jobs, outcomes = _open(rows)
        cancelled = {row.id for row in readable if row.cancelled}
        for job in jobs:
            if job.id in cancelled:
                block_arrival(job, self._source, self._destination)
        jobs = [job for job in jobs if job.id not in cancelled]
        push = self._push_workflows if rows[0].name == FOLLOW_UP else self._push_jobs
        refused = push(jobs, self._committed(jobs)) if jobs else {}
        outcomes += [_put_off(row, refused[row.id]) for row in readable if row.id in refused]
        self._settle([row for row in readable if row.id not in refused], outcomes)
        return len(jobs) - len(refused)

    def _committed(self, jobs: Sequence[Envelope]) -> set[str]:
        """The ids of those that were stored to await a commit, and whose commit has come."""
        if not (weights := {j.id: j.wait.weight for j in jobs if j.wait and j.wait.fails}):
            return set()
        signals = previous.stored_signals(self._source.backend, self._queue, list(weights))
        return {each.id for each in signals} | {id for id, weight in weights.items() if not weight}

    def _push_jobs(self, jobs: list[Envelope], committed: set[str]) -> dict[str, WriteRefused]:
        """A release also reaches a copy that the store took just before it failed."""
        refused = transfer(jobs, self._destination.backend)
        if committed:
            uncommitted.release(self._destination.backend, [j for j in jobs if j.id in committed])
        return refused

    def _push_workflows(self, jobs: list[Envelope], committed: set[str]) -> dict[str, WriteRefused]:
        """Each of the jobs is a starter, or the guard of a workflow that was never whole."""
        self._transit.erase(span for job in jobs for span in read_work(job).erase)
        starters = [
            replace(job, wait=None) if job.id in committed else job
            for job in jobs
            if read_work(job).starts
        ]
        self._transit.remove_guards(starters)
        refused = refusals.isolate(self._transit.deliver, starters) if starters else []
        return {starter.id: error for starter, error in refused}

    def _settle(self, done: list[Reserved], outcomes: list[Outcome]) -> None:
        store = self._source.backend
        while done or outcomes:
            if not (conflicts := store.settle(Settlement(self._queue, done, outcomes=outcomes))):
                return
            # A row that another relay has taken over is that relay's to settle.
            done = [row for row in done if row.id not in conflicts.stale]
            outcomes = [each for each in outcomes if each.job.id not in conflicts.stale]
            for row in (*done, *(each.job for each in outcomes)):
                row.cancelled |= row.id in conflicts.cancelled
            for row in done:
                if row.id in conflicts.cancelled:
                    # Whoever has cancelled it may have died before it could tell the destination.
                    self._destination.backend.cancel(unwrap(row).queue, [row.id], UNFINISHED)


def _put_off(row: Reserved, error: WriteRefused) -> Outcome:
    log.error("%s %s stays in the outbox. %s", row.name, row.id, error)
    return retry.hand_back(row, _AFTER_REFUSAL)


def _open(rows: Sequence[Reserved]) -> tuple[list[Reserved], list[Envelope], list[Outcome]]:
    """The rows that can be read, the jobs inside them, and the outcomes that fail the others."""
    readable, jobs, failures = [], [], []
    for row in rows:
        try:
            read_work(job := unwrap(row))
        except msgspec.DecodeError as error:
            failures.append(Outcome(row, "fail", Attempts(error=f"Corrupt outbox row: {error}")))
        else:
            readable.append(row)
            jobs.append(job)
    return readable, jobs, failures
