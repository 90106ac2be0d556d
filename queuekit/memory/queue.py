"""The jobs of one queue, and each change that can happen to one of them."""

import math
from bisect import bisect_left, insort
from collections.abc import Callable

from queuekit.contracts import Attempts, Envelope, Reservation, Signal, Wait, uniqueness
from queuekit.memory.groups import Groups
from queuekit.memory.job import Job
from queuekit.memory.keys import Keys
from queuekit.memory.signals import Signals


class Queue:
    """`notify` tells the watchers that a reserve may find something new."""

    def __init__(self, notify: Callable[[], None]) -> None:
        self.jobs: dict[str, Job] = {}
        self.active: dict[str, Job] = {}
        """The jobs that neither wait nor have failed. A reserve looks only at these."""
        self.groups = Groups()
        self.paused_until = -math.inf
        self.notify = notify
        self._keys = Keys()
        self._deadlines: list[tuple[float, str]] = []
        """The waiting jobs that a deadline will make ready, by that time and their id."""

    def advance(self, now: float) -> None:
        """End the waits whose deadline has made their job ready. Every operation starts so."""
        while self._deadlines and self._deadlines[0][0] <= now:
            deadline, id = self._deadlines.pop(0)
            job = self.jobs[id]
            job.wait, job.place = None, deadline
            self._activate(job)

    def push(self, envelope: Envelope, now: float, signals: Signals | None = None) -> str | None:
        """Store a job. If it is a duplicate, return the id of the job that holds its key."""
        if envelope.id in self.jobs:
            return None
        job = self.jobs[envelope.id] = Job.of(envelope, now)
        job.signals = signals or job.signals
        if job.wait:
            return self._start_waiting(job, job.wait, now)
        return None if job.failed else self._admit(job, now)

    def deliver(self, job: Job, signal: Signal, now: float) -> str | None:
        """If the signal ends the job's wait and the job is a duplicate, return the holder's id."""
        if signal.name:
            job.signals.add(signal)
        if job.wait and (not signal.name or job.signals.weight >= job.wait.weight):
            self._forget_deadline(job)
            return self._end_wait(job, job.wait, now)
        return None

    def reserve(
        self, limit: int, token: str, seconds: float, margin: float, now: float
    ) -> Reservation:
        if now < self.paused_until:
            return Reservation([], None)
        for job in self.active.values():
            if job.ready_at <= now:
                if job.token is not None:
                    job.take_back(crashed=True)
                job.retry_at = 0
        chosen, counted_until = self.groups.choose(self.active, limit, margin, now)
        for job in chosen:
            self._keys.started(job)
        leased = [job.lease(token, now + seconds) for job in chosen]
        for lease in leased:
            lease.counted_until = counted_until.get(lease.id, 0)
        waited = [now - job.place for job in chosen]
        return Reservation(
            leased, self.seconds_until_ready(now), waited or (), now if leased else 0
        )

    def seconds_until_ready(self, now: float) -> float | None:
        """How long until a reserve may find a job, or None if time alone brings none."""
        soonest = self.groups.soonest(self.active.values(), now)
        if self._deadlines:
            soonest = min(soonest, self._deadlines[0][0])
        return max(soonest - now, 0.0) if soonest < math.inf else None

    def held(self, id: str, token: str) -> Job | None:
        """The job, unless the token is stale."""
        job = self.jobs.get(id)
        return job if job and job.token == token else None

    def suspend(self, job: Job, wait: Wait, now: float) -> None:
        """Make a leased job wait."""
        self._deactivate(job)
        job.wait, job.place = wait, now
        self._start_waiting(job, wait, now)

    def fail(self, job: Job, now: float) -> None:
        self._end(job)
        job.failed, job.place = True, now

    def revive(self, job: Job, attempts: Attempts | None, now: float) -> bool:
        job.claims_key = job.claims_key_if_revived
        if self._keys.holder(job):
            job.claims_key = False
            if job.key[0] != uniqueness.STARTED:
                return False
        job.failed, job.place, job.attempts = False, now, attempts
        self._keys.take(job)
        if not job.blocked:
            self._activate(job, pushed=False)
        return True

    def cancel(self, job: Job, *, terminate: bool) -> None:
        self._keys.cancelled(job)
        job.cancelled, job.terminate = True, job.terminate or terminate

    def delete(self, job: Job) -> None:
        del self.jobs[job.id]
        self._forget_deadline(job)
        self._end(job)

    def _admit(self, job: Job, now: float) -> str | None:
        """Let a stored job take its key and its place, or return the holder's id if it cannot."""
        holder = self._keys.holder(job)
        if holder is job:  # It has kept its key through a wait.
            self._activate(job)
            return None
        if holder and (job.key[0] != uniqueness.DEBOUNCED or holder.key[0] == uniqueness.FINISHED):
            del self.jobs[job.id]
            return holder.id
        if holder and uniqueness.is_outdated(job.key, holder.key):
            job.cancelled, job.claims_key, holder = True, False, None
        if holder:
            if uniqueness.keeps_place(job.key) and holder.place <= now:
                job.place = holder.place
            del self.jobs[job.id]
            self.delete(holder)
            job.id, job.signals = holder.id, holder.signals
            self.jobs[job.id] = job
        self._keys.take(job)
        if not job.blocked:
            self._activate(job)
        return holder.id if holder else None

    def _start_waiting(self, job: Job, wait: Wait, now: float) -> str | None:
        if job.signals.weight >= wait.weight:
            return self._end_wait(job, wait, now)
        if _has_deadline_to_run(job):
            insort(self._deadlines, (job.deadline, job.id))
            self.notify()
        return None

    def _end_wait(self, job: Job, wait: Wait, now: float) -> str | None:
        job.wait, job.place = None, max(now + wait.delay, wait.not_before or 0)
        return self._admit(job, now)

    def _forget_deadline(self, job: Job) -> None:
        if _has_deadline_to_run(job):
            del self._deadlines[bisect_left(self._deadlines, (job.deadline, job.id))]

    def _end(self, job: Job) -> None:
        """Free the slot and the key of a job that is deleted or failed."""
        self._deactivate(job)
        for blocked in self._keys.ended(job):
            if self.jobs.get(blocked.id) is blocked:
                blocked.blocked = False
                self._activate(blocked)

    def _activate(self, job: Job, *, pushed: bool = True) -> None:
        self.active[job.id] = job
        self.groups.joined(job, sets_limits=pushed)
        self.notify()

    def _deactivate(self, job: Job) -> None:
        job.token, job.retry_at = None, 0
        if self.active.pop(job.id, None) and job.group:
            self.notify()


def _has_deadline_to_run(job: Job) -> bool:
    return job.wait is not None and job.wait.seconds is not None and not job.wait.fails
