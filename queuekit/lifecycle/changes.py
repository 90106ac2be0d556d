"""Gathers all that one write does, and decides what follows from the end of a workflow's job."""

from collections import defaultdict
from collections.abc import Collection
from typing import Literal

from queuekit.contracts import (
    Backend,
    Conflicts,
    Envelope,
    Outcome,
    Reserved,
    Result,
    Settlement,
    Signal,
)
from queuekit.contracts.queues import main_queue
from queuekit.contracts.workflow import Link, Place, Span
from queuekit.errors import BackendFull
from queuekit.history.finished import Finished, Packer
from queuekit.lifecycle import previous
from queuekit.lifecycle.batch_state import MemberEnd, MemberState, ends_signal
from queuekit.lifecycle.durable import saved
from queuekit.lifecycle.follow_ups import FollowUp
from queuekit.lifecycle.results import EndState, Value

End = EndState | Literal["forgotten"]
"""A failed job is `forgotten` when it is deleted, after which no retry can make it succeed."""

_MEMBER_STATES: dict[End, MemberState] = {
    "succeeded": MemberState.SUCCEEDED,
    "failed": MemberState.FAILED,
    "cancelled": MemberState.CANCELLED,
    "expired": MemberState.CANCELLED,
    "forgotten": MemberState.FAILED_FOR_GOOD,
}


class Changes:
    """Collects the parts of one `Settlement`.

    Unlike there, a signal may be for any queue. `write` turns it into a follow-up if need be.
    """

    def __init__(self, queue: str) -> None:
        self.queue = queue
        self.done: list[Reserved] = []
        self.removed: list[str] = []
        self.consumed: list[tuple[str, str]] = []
        self.outcomes: list[Outcome] = []
        self.results: list[Result] = []
        self.last_runs: list[Result] = []
        """Results for `debouncing`, which a full store may go without."""
        self.signals: list[Signal] = []
        self.finished: list[Finished] = []
        self.jobs: dict[tuple[str | None, str], list[Envelope]] = defaultdict(list)
        """The jobs to dispatch, by their connection and queue."""
        self.follow_ups: list[FollowUp] = []
        """Follow-ups to store, besides those that `write` makes for jobs, signals and discards."""
        self.discard: list[Span] = []
        """The steps that will now never have their turn."""
        self.discarding: Envelope | None = None
        """Once this is written, the follow-up that discards them."""
        self.woken: set[str] = set()
        """Once this is written, the queues in which it may have made a job ready."""
        self._member_ends: dict[Link, list[MemberEnd]] = defaultdict(list)

    def follow(self, place: Place, end: End, value: Value = previous.NONE) -> None:
        """Start the next step, or else tell the batch or the caller how the workflow has ended.

        For a failure, the value's note is the error.
        """
        if end == "succeeded" and place.next:
            self.signals.append(previous.start_signal(place.next, value))
            return
        if end not in ("succeeded", "failed"):
            self.discard += place.later
        if batch := place.batch:
            is_given = batch.takes_value and end == "succeeded" and value is not previous.NONE
            given = value if is_given else None
            ended = MemberEnd(place.part, place.index, _MEMBER_STATES[end], given)
            self._member_ends[batch].append(ended)
        elif caller := place.caller:
            signal = saved.end_of_call(caller, end, value)
            if caller.is_ordered:
                self.follow_ups.append(FollowUp(signals=[signal], ends_delay=True))
            else:
                self.signals.append(signal)

    def write(self, store: Backend, pack: Packer) -> Conflicts:
        """Write the settlement, and return the conflicts that prevented it, if any.

        A signal for a job that is absent does not prevent it. That signal becomes a follow-up.
        """
        settlement = Settlement(self.queue, self.done, self.removed, self.consumed, self.outcomes)
        settlement.results = [*self.results, *self.last_runs]
        settlement.history = pack(self.finished) if self.finished else None
        signals = [*self.signals, *(ends_signal(*each) for each in self._member_ends.items())]
        follow_ups = [
            FollowUp(jobs=jobs, connection=connection).as_job(self.queue)
            for (connection, _), jobs in self.jobs.items()
        ]
        follow_ups += (each.as_job(self.queue) for each in self.follow_ups)
        if self.discard:
            self.discarding = FollowUp(discard=self.discard).as_job(self.queue)
            follow_ups.append(self.discarding)
        absent: set[str] = set()
        while True:
            settlement.signals, later = self._sort(store, signals, absent)
            settlement.jobs = [*follow_ups, *later]
            conflicts = self._settle(store, settlement)
            absent |= conflicts.absent
            self.woken = {each.queue for each in settlement.signals}
            self.woken.update(job.queue for job in settlement.jobs)
            if conflicts.stale or conflicts.cancelled or conflicts.taken or not conflicts.absent:
                return conflicts

    def _settle(self, store: Backend, settlement: Settlement) -> Conflicts:
        try:
            return store.settle(settlement)
        except BackendFull:
            if not self.last_runs:
                raise
        settlement.results = self.results
        return store.settle(settlement)

    def _sort(
        self, store: Backend, signals: list[Signal], absent: Collection[str]
    ) -> tuple[list[Signal], list[Envelope]]:
        """The signals that this write can deliver, and follow-ups for the others."""
        direct, later = [], defaultdict(list)
        for signal in signals:
            if signal.id not in absent and store.reaches(self.queue, signal.queue):
                direct.append(signal)
            else:
                later[main_queue(signal.queue)].append(signal)
        return direct, [FollowUp(signals=each).as_job(self.queue) for each in later.values()]
