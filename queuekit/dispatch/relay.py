"""Delivers the outbox rows that their producers could not.

One process at a time relays a queue's rows, so that they arrive in their order. It holds a lock,
which is a record that outlasts its leases on the rows.
"""

import logging
import math
import secrets
from collections.abc import Sequence
from contextlib import suppress
from itertools import groupby
from time import monotonic, sleep

import msgspec
from msgspec.structs import replace

from queuekit.contracts import (
    BATCH_JOBS,
    Attempts,
    Envelope,
    Outcome,
    Reserved,
    Settlement,
    Write,
    retry,
)
from queuekit.dispatch.outbox_cancelling import block_arrival
from queuekit.dispatch.outbox_rows import OUTBOX, unwrap
from queuekit.dispatch.outbox_workflows import Transit, read_work
from queuekit.dispatch.transfer import transfer
from queuekit.errors import ConnectionFailed, QueueError, WriteRefused
from queuekit.lifecycle import previous, refusals, uncommitted
from queuekit.lifecycle.cancelling import UNFINISHED
from queuekit.lifecycle.follow_ups import FOLLOW_UP
from queuekit.settings.connections import Connection, configuration

log = logging.getLogger("queuekit")

_AFTER_REFUSAL = 300.0
"""Seconds until a job that its store has refused is offered again, in case a limit was raised."""


_LOCK = "relay"
"""The kind of the locks' records."""
_LOCK_MARGIN = 0.5
"""Seconds by which a lock is written to outlast a lease, and after which it is written again."""


def deliver(source: Connection, queue: str, seconds: float) -> int | None:
    """Relay the ready rows of one outbox queue for up to so long, and count them.

    Returns None if another process is relaying them.
    """
    return _Relay(source, queue).deliver(monotonic() + seconds)


def deliver_all(source: Connection, queue: str) -> None:
    """Return once every row that is ready now has been relayed, here or by another process."""
    deadline = monotonic() + source.lease + 2 * _LOCK_MARGIN
    while deliver(source, queue, math.inf) is None:
        if monotonic() > deadline:
            raise ConnectionFailed(
                f"The outbox at {source.backend.address} is still being relayed."
            )
        sleep(0.01)


class _Relay:
    def __init__(self, source: Connection, queue: str) -> None:
        self._source, self._queue = source, queue
        self._destination = configuration().connection(queue.removeprefix(OUTBOX))
        self._transit = Transit(source.backend, queue, self._destination.backend)
        self._owner = secrets.token_hex(16).encode()
        self._locked_at: float | None = None

    def deliver(self, deadline: float) -> int | None:
        self._destination.backend.survey()  # While it is down, the rows stay untouched.
        source, count, has_more = self._source, 0, True
        try:
            while has_more and monotonic() < deadline:
                if not self._lock():
                    return None
                got = source.backend.reserve(
                    self._queue, BATCH_JOBS, secrets.token_hex(16), source.lease
                )
                count += self._deliver_runs(got.jobs, deadline)
                has_more = got.wait == 0
        finally:
            with suppress(QueueError):  # The lock also ends by itself.
                if self._locked_at is not None:
                    self._write_lock(0)
        return count

    def _lock(self) -> bool:
        """Take the lock, or make it last for another lease. Returns whether this relay has it."""
        if self._locked_at is None or monotonic() - self._locked_at > _LOCK_MARGIN:
            began, is_locked = monotonic(), self._write_lock(self._source.lease + _LOCK_MARGIN)
            self._locked_at = began if is_locked else None
        return self._locked_at is not None

    def _write_lock(self, seconds: float) -> bool:
        expected = None if self._locked_at is None else self._owner
        write = Write(_LOCK, self._queue, self._owner, seconds, expected)
        return self._source.backend.write_records([write])

    def _deliver_runs(self, rows: list[Reserved], deadline: float) -> int:
        """Deliver rows in order, and return how many arrived. Hand back those that were not tried.

        Consecutive plain jobs go together, and so do consecutive workflows.
        """
        count = 0
        try:
            for _, run in groupby(list(rows), lambda row: row.name == FOLLOW_UP):
                some = list(run)
                count += self._deliver(some)
                del rows[: len(some)]
                if monotonic() >= deadline:
                    break
        finally:
            self._settle([], [retry.hand_back(row) for row in rows])
        return count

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
        """Push jobs, release those whose transaction has committed, and return the refused ones.

        The release also reaches a copy that the destination stored just before it went down.
        """
        refused: dict[str, WriteRefused] = {}
        for is_committed, run in groupby(jobs, lambda job: job.id in committed):
            refused |= transfer(some := list(run), self._destination.backend)
            if is_committed:
                uncommitted.release(self._destination.backend, some)
        return refused

    def _push_workflows(self, jobs: list[Envelope], committed: set[str]) -> dict[str, WriteRefused]:
        """Deliver each starter's workflow and erase each guard's. Return the refused starters."""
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
