"""Carries a page of jobs with their signals, so that none is ever live in both stores.

1. One write takes the jobs out of the source, provided that nothing has reached them since they
   were read. It stores them again, packed into one job of the side queue that nobody runs.
2. The destination stores them.
3. The packed job is deleted.

A move that is killed leaves at most one packed job, from which the next move goes on.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial

import msgspec
from msgspec import Struct

from queuekit.contracts import (
    BATCH_JOBS,
    Attempts,
    Backend,
    Envelope,
    Filter,
    Result,
    Settlement,
    Signal,
    State,
    StoredJob,
    Unchanged,
    Wait,
)
from queuekit.contracts.batching import pages
from queuekit.contracts.queues import is_internal, side_queue
from queuekit.dispatch.transfer import transfer
from queuekit.errors import BackendFull, ConnectionFailed, QueueError, WriteRefused
from queuekit.ids import new_id
from queuekit.lifecycle import once, refusals
from queuekit.lifecycle.moved import MOVE, MOVED

IN_TRANSIT = "@in-transit"
"""The name of a packed job."""

_FAILS_SOON = Wait(seconds=60, fails=True)
"""A packed job that is left behind shows as failed, in the one way that `prune` leaves alone."""
_INTERRUPTED = Attempts(error="A move was interrupted. Run `queuekit move` again for these jobs.")
_UNTIL_RUN_AGAIN, _AFTER_DELIVERY = 365 * once.DAY, 3600.0


class Packed(Struct, array_like=True):
    """Jobs of one queue, few enough for one write."""

    jobs: Sequence[Envelope]
    signals: Sequence[Signal]
    is_linked: bool
    """Whether they belong to workflows or have signals. Those must arrive exactly once."""


_unpack = msgspec.msgpack.Decoder(Packed).decode


class Transit:
    def __init__(self, source: Backend, destination: Backend) -> None:
        self.source, self.destination = source, destination
        self.moved = 0
        self.conflicts = 0
        """How often it has left jobs that had changed since they were read."""
        self.refused: dict[str, WriteRefused] = {}
        self._has_announced = False

    def carry(self, packed: Packed, seen: Sequence[Unchanged]) -> None:
        """Jobs that are no longer as `seen` stay where they are."""
        if packed.is_linked:
            self.announce()
        try:
            while packed.jobs and (changed := self._take_and_deliver(packed, seen)):
                self.conflicts += 1
                seen = [each for each in seen if each.id not in changed]
                packed = _only(packed, seen)
        except WriteRefused as error:
            if len(seen) == 1:
                self.refused[seen[0].id] = error
                return
            for half in (seen[: len(seen) // 2], seen[len(seen) // 2 :]):
                self.carry(_only(packed, half), half)

    def finish_interrupted(self, queue: str) -> bool:
        """Deliver what earlier moves have left packed in this side queue, if there is any."""
        found = False
        states: tuple[State, ...] = "waiting", "failed", "ready"
        for state in states:
            for job in named(self.source, queue, state, IN_TRANSIT):
                found = True
                try:
                    packed = _unpack(job.payload)
                except msgspec.DecodeError as error:
                    self.refused[job.id] = WriteRefused(f"Its packed jobs are corrupt: {error}")
                    continue
                if packed.is_linked:
                    self.announce()
                with suppress(WriteRefused):  # They are back in the source, to be tried singly.
                    self._deliver(job.id, packed, is_first_try=False)
        return found

    def announce(self) -> None:
        """Tell both stores that a workflow's jobs may be in the other. See `lifecycle.moved`."""
        if not self._has_announced:
            for store in (self.source, self.destination):
                store.write_record(MOVE, MOVED, b"", None)
            self._has_announced = True

    def _take_and_deliver(self, packed: Packed, seen: Sequence[Unchanged]) -> set[str]:
        """If some jobs have changed, it does nothing and returns their ids."""
        queue, payload = packed.jobs[0].queue, msgspec.msgpack.encode(packed)
        job = Envelope(new_id(), side_queue(queue), IN_TRANSIT, payload)
        job.attempts, job.wait = _INTERRUPTED, _FAILS_SOON
        ids = [each.id for each in seen]
        if conflicts := self.source.settle(
            Settlement(queue, removed=ids, jobs=[job], unchanged=seen)
        ):
            return conflicts.stale
        self._deliver(job.id, packed, is_first_try=True)
        return set()

    def _deliver(self, id: str, packed: Packed, *, is_first_try: bool) -> None:
        queue, refused = packed.jobs[0].queue, {}
        try:
            if packed.is_linked:
                self._store_once(id, packed)
            else:
                refused = transfer(packed.jobs, self.destination, keep_duplicates=True)
        except (WriteRefused, BackendFull, ConnectionFailed) as error:
            # After an interruption, a store that does not answer may have the jobs already.
            if is_first_try or isinstance(error, WriteRefused):
                self._close(id, queue, packed.jobs, packed.signals)
            raise
        self._close(id, queue, [job for job in packed.jobs if job.id in refused], ())
        self.refused |= refused
        self.moved += 0 if is_internal(queue) else len(packed.jobs) - len(refused)
        if packed.is_linked:
            with suppress(QueueError):  # Only a move that runs at this moment still needs it.
                marker = Result(id, b"", _AFTER_DELIVERY)
                self.destination.settle(Settlement(queue, results=[marker]))

    def _store_once(self, id: str, packed: Packed) -> None:
        write = Settlement(packed.jobs[0].queue, jobs=packed.jobs, signals=packed.signals)
        write.results = [once.marker(id, _UNTIL_RUN_AGAIN)]
        try:
            self.destination.settle(write)
        except WriteRefused:
            write.jobs = list(map(refusals.in_ascii, packed.jobs))
            self.destination.settle(write)

    def _close(
        self, id: str, queue: str, jobs: Sequence[Envelope], signals: Sequence[Signal]
    ) -> None:
        """Delete the packed job, and put these back into the source in the same write."""
        self.source.settle(Settlement(side_queue(queue), removed=[id], jobs=jobs, signals=signals))


def named(store: Backend, queue: str, state: State, name: str) -> Iterator[StoredJob]:
    for page in pages(partial(store.scan, queue, state, Filter(name), BATCH_JOBS)):
        yield from (job for job in page if job.name == name)


def _only(packed: Packed, seen: Sequence[Unchanged]) -> Packed:
    ids = {each.id for each in seen}
    jobs = [job for job in packed.jobs if job.id in ids]
    return Packed(jobs, [each for each in packed.signals if each.id in ids], packed.is_linked)
