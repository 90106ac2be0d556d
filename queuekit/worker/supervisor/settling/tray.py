"""Gathers results into batches, and holds them for as long as the store is away."""

from collections.abc import Awaitable, Callable
from time import monotonic

from queuekit.contracts import BATCH_JOBS, Outcome, Reserved, grouping
from queuekit.worker.supervisor.notifier import Notifier

Deliver = Callable[[list[Reserved], list[Outcome]], Awaitable[object]]

_GAP = 0.008
"""Small batches are at least this many seconds apart, unless other jobs wait for them."""


class Tray:
    def __init__(self) -> None:
        self.done: list[Reserved] = []
        self.outcomes: list[Outcome] = []
        self.notes: dict[str, Outcome] = {}
        """By id, the latest progress of running jobs."""
        self._sending: list[Reserved] = []
        self._urgent = self._sending_urgent = self._frees_slots = False
        self._urgent_since = 0.0
        self._arrived = Notifier()

    @property
    def backlog(self) -> int:
        return len(self.done) + len(self.outcomes) + len(self._sending)

    @property
    def urgent(self) -> bool:
        """It holds something that the next reserve must find in the store."""
        return self._urgent or self._sending_urgent

    def urgent_for_under(self, seconds: float) -> bool:
        return self.urgent and monotonic() - self._urgent_since < seconds

    def jobs(self) -> list[Reserved]:
        return self.done + [outcome.job for outcome in self.outcomes] + self._sending

    def add(self, done: list[Reserved], outcomes: list[Outcome], *, urgent: bool = False) -> None:
        if done or outcomes:
            self.done += done
            self.outcomes += outcomes
            if urgent and not self.urgent:
                self._urgent_since = monotonic()
            self._urgent |= urgent
            self._frees_slots = (
                self._frees_slots
                or any(grouping.has_slots(job.group) for job in done if job.group)
                or any(grouping.has_slots(outcome.job.group) for outcome in outcomes)
            )
            self._arrived.notify()

    def note(self, outcome: Outcome) -> None:
        self.notes[outcome.job.id] = outcome
        self._arrived.notify()

    async def run(self, deliver: Deliver, changed: Notifier) -> None:
        sent_at = 0.0
        while True:
            await self._arrived.until(lambda: self.done or self.outcomes or self.notes)
            while not self._pressing and (wait := sent_at + _GAP - monotonic()) > 0:
                await self._arrived.wait(wait)
            sent_at = monotonic()
            await self.send(deliver)
            changed.notify()

    async def send(self, deliver: Deliver) -> None:
        """One batch."""
        await deliver(*self._take())
        self._sending, self._sending_urgent = [], False

    @property
    def _pressing(self) -> bool:
        return self._urgent or self._frees_slots or len(self.done) >= BATCH_JOBS / 2

    def _take(self) -> tuple[list[Reserved], list[Outcome]]:
        outcomes = self.outcomes[:BATCH_JOBS]
        done = self.done[: BATCH_JOBS - len(outcomes)]
        del self.outcomes[: len(outcomes)], self.done[: len(done)]
        self._sending = done + [outcome.job for outcome in outcomes]
        self._sending_urgent, self._frees_slots = self._urgent, False
        self._urgent &= bool(self.outcomes)
        for job in self._sending if self.notes else ():
            self.notes.pop(job.id, None)
        noted = list(self.notes)[: BATCH_JOBS - len(self._sending)]
        return done, outcomes + [self.notes.pop(id) for id in noted]
