"""One runner as its supervisor sees it: what it can take, and what became of what it took."""

import logging
import math
import sys
import time
from collections.abc import Callable, Collection
from time import monotonic
from typing import NamedTuple

from queuekit.contracts import Outcome, Reserved, retry
from queuekit.contracts.retry import Rules
from queuekit.execution.results import LEASE_LOST, TERMINATED
from queuekit.lifecycle.placing import placed
from queuekit.worker.options import Options
from queuekit.worker.protocol import (
    Announce,
    Announced,
    Broken,
    Cancel,
    Expired,
    Idle,
    Interrupt,
    Loading,
    Progressed,
    Ready,
    Report,
    Returned,
    Stop,
    Tell,
    ToSupervisor,
    Unfit,
    Unplaced,
)
from queuekit.worker.supervisor.runners.holding import Holding
from queuekit.worker.supervisor.runners.pace import Pace
from queuekit.worker.supervisor.runners.process import Process
from queuekit.worker.supervisor.runners.start_up import StartUp
from queuekit.worker.supervisor.settling.results import Results, throttles

log = logging.getLogger("queuekit")

_WAIT_BEHIND_OTHERS = 0.1
_WAIT_WITH_ROOM = 1.0
"""Seconds after which jobs that have not started are taken back."""
_TO_CANCEL, _TO_FINISH, _TO_EXIT = 0.5, 1.0, 10.0
"""Seconds for an async handler to unwind, for the jobs beside a stuck one, and for stop hooks."""
_TO_LOAD = 120.0
"""Seconds for which a stopping worker waits for the runner that is to announce a job."""
_TO_ANNOUNCE = 3.0
"""Seconds for a new runner to announce jobs before it gets any, which might kill it as well."""
_TO_STIR = 10.0
"""Seconds for which a runner may neither start nor skip the jobs that it was sent."""


class _Halt(NamedTuple):
    """A job that must stop."""

    error: str
    patience_ends: float


class Runner:
    def __init__(self, options: Options, results: Results, changed: Callable[[], None]) -> None:
        self.process = Process(options, self._receive)
        self.holding = Holding(self.process.board)
        self.ready: Ready | None = None
        self.broken = ""
        self.retired = self.dead = False
        self.worn_out = False
        """It has reached `--runner-jobs` or `--memory`."""
        self.set_aside = False
        """It is kept empty for a job that must run alone."""
        self.has_worked = False
        self.announcing: dict[str, Outcome] = {}
        """By id, the jobs of dead runners about which this one has yet to tell the application."""
        self._start_up = StartUp(self.process.pid)
        self._jobs_left = options.runner_jobs or sys.maxsize
        self._concurrency = options.concurrency
        self._results = results
        self._changed = changed
        self.pace = Pace(options.concurrency)
        self._finished_at = self._announces_first_until = -math.inf
        self._told_cancelled: set[str] = set()
        self._halts: dict[str, _Halt] = {}
        self._kill_at = self._stalled_since = math.inf
        self._stopped = self._killed = self._abandoned = False

    @property
    def serving(self) -> bool:
        if self.announcing and monotonic() < self._announces_first_until:
            return False
        return self.ready is not None and not self.retired

    def room(self, now: float, trip: float) -> int:
        """How many more jobs it can take."""
        if not self.serving or self.set_aside or self.holding.is_taking_back:
            return 0
        load = self.holding.load
        if load >= self._concurrency and now - self._finished_at > _WAIT_BEHIND_OTHERS:
            return 0
        return max(min(self._concurrency + self.pace.window(trip), self._jobs_left) - load, 0)

    def hungry(self, trip: float) -> bool:
        """Whether its room is worth a trip to the store."""
        return self.holding.load <= self._concurrency + self.pace.reserve_at(trip)

    def give(self, jobs: list[Reserved], now: float) -> None:
        self.has_worked, self._stalled_since = True, math.inf
        for run in self.holding.place(jobs, now):
            self.process.send(run)

    def announce(self, outcome: Outcome) -> None:
        self.announcing[outcome.job.id] = outcome
        self.process.send(Announce(outcome))

    def retire(self) -> None:
        """It takes no more, and stops when its running jobs have finished."""
        self.retired = True
        self.holding.revoke(monotonic())

    def wear_out(self) -> None:
        self.worn_out = True
        self.retire()

    def abandon(self) -> None:
        """Stop its jobs now, at no cost to them."""
        self.retired = self._abandoned = True
        self._kill()

    def give_up_slots(self) -> None:
        if not self._killed and self.process.board.fills_group_slots():
            log.warning("Stopping runner %d: its slots cannot be renewed.", self.process.pid)
            self.abandon()

    def halt_lost(self, leases: Collection[tuple[str, str]]) -> None:
        """Stop the jobs with these ids and tokens, which are no longer this worker's."""
        now = monotonic()
        if any((job.id, job.token) in leases for job in self.holding.jobs()):
            self.holding.revoke(now)
        for job, _ in self.holding.started():
            if (job.id, job.token) in leases and job.id not in self._halts:
                log.warning("Stopping %s %s, whose lease was lost.", job.name, job.id)
                self._halt(job, LEASE_LOST, now)

    def heed_cancellations(self, *, also_waiting: bool) -> None:
        cancelled, now = self._results.cancelled, monotonic()
        if also_waiting and any(job.id in cancelled for job in self.holding.jobs()):
            self.holding.revoke(now)
        running = {job.id: job for job, _ in self.holding.started() if job.id in cancelled}
        if running.keys() - self._told_cancelled:
            self._told_cancelled = set(running)
            self.process.send(Tell(self._told_cancelled))
        for id, job in running.items():
            if cancelled[id] and id not in self._halts:
                self._halt(job, TERMINATED, now)

    def collect(self, now: float) -> bool:
        """Pass on what has finished, and tell whether jobs are waiting to start."""
        since = self.holding.waiting_since()  # first: the last to start has others' ends before it
        done, started, took = self.holding.take_done()
        if done:
            self._finished(len(done), sum(took), now)
            self._results.succeeded(done, started, took)
        if since is not None and now - since > _WAIT_BEHIND_OTHERS:
            full = len(self.holding.started()) >= self._concurrency
            if full or now - since > _WAIT_WITH_ROOM:
                self.holding.revoke(now)
                self.pace.forget()
        self._results.hand_back(self.holding.take_revoked(now))
        if since is None and self.holding.load - self.holding.awaiting_skip >= self._jobs_left:
            self.wear_out()  # It has started the last job that `--runner-jobs` allows it.
        return since is not None

    def enforce(self, now: float) -> None:
        """Stop overdue jobs, and the runner itself when its time has come."""
        if not self.ready:
            self._start_up.report_if_slow(now)
        if self._results.cancelled:
            self.heed_cancellations(also_waiting=False)
        started = self.holding.started()
        running = {job.id for job, _ in started}
        self._halts = {id: halt for id, halt in self._halts.items() if id in running}
        for job, since in started:
            if job.id not in self._halts:
                self._enforce_timeouts(job, now - since, now)
        if stuck := [
            halt.patience_ends for halt in self._halts.values() if halt.patience_ends <= now
        ]:
            self.retire()
            if len(stuck) == len(started) or now >= min(stuck) + _TO_FINISH:
                self._kill()
        stalled = self.holding.awaiting_skip and not started
        self._stalled_since = min(self._stalled_since, now) if stalled else math.inf
        if now - self._stalled_since > _TO_STIR and not self._killed:
            log.warning("Replacing runner %d, which starts no job.", self.process.pid)
            self.abandon()
        if self.retired and not self._stopped and not self.holding.load:
            # One that is still loading has nothing to finish, unless it has a job to announce.
            patience = _TO_EXIT if self.ready else _TO_LOAD if self.announcing else 0
            self._kill_at = min(self._kill_at, now + patience)
            if not self.announcing:
                self._stopped = True
                self.process.send(Stop())
        if now >= self._kill_at:
            self._kill()

    def bury(self, ending: str) -> None:
        """Settle what the dead process held."""
        self.retired = self.dead = True
        if self.holding.load:
            self.process.kill()  # whatever its handlers started
        self.process.close()
        now = monotonic()
        self.collect(now)
        started = self.holding.started() + self.holding.unreported()
        if self.ready and not (self._stopped or self._killed):
            log.warning("Runner %d %s.", self.process.pid, ending)
        self._halts = {id: halt for id, halt in self._halts.items() if halt.error != LEASE_LOST}
        for job, since in started:
            outcome = self._after_death(job, ending, alone=len(started) == 1)
            if job.id in self._halts or not self._killed:
                self._results.died(outcome, now - since)
            else:
                self._results.interrupted(outcome)
        ids = {job.id for job, _ in started}
        self._results.hand_back([job for job in self.holding.jobs() if job.id not in ids])

    def _enforce_timeouts(self, job: Reserved, seconds: float, now: float) -> None:
        rules = self._rules(job)
        if rules.timeout is not None and seconds > rules.timeout:
            self._halt(job, f"Timed out after {rules.timeout:g} s", now)
        elif rules.soft_timeout is not None and seconds > rules.soft_timeout:
            text = f"The job ran past its soft_timeout of {rules.soft_timeout:g} s"
            self.process.send(Interrupt(job.id, text))

    def _after_death(self, job: Reserved, ending: str, *, alone: bool) -> Outcome:
        if halt := self._halts.get(job.id):
            return retry.after_failure(job, self._rules(job), time.time(), halt.error)
        if self._killed:
            return retry.hand_back(job) if self._abandoned else retry.after_interruption(job)
        return retry.after_crash(job, self._rules(job), f"its runner {ending}", alone=alone)

    def _halt(self, job: Reserved, error: str, now: float) -> None:
        assert self.ready
        spec = self.ready.specs.get(job.name)
        if spec and spec.is_async:
            self.process.send(Cancel(job.id, error))
            now += _TO_CANCEL
        self._halts[job.id] = _Halt(error, now)

    def _kill(self) -> None:
        self._killed = True
        self.process.kill()

    def _rules(self, job: Reserved) -> Rules:
        assert self.ready
        return self.ready.rules.of(self.ready.specs.get(job.name), job.headers)

    def _finished(self, jobs: int, seconds: float, now: float) -> None:
        self.pace.add(jobs, seconds, now)
        self._finished_at = now
        self._jobs_left -= jobs

    def _take_reported(self, slot: int) -> tuple[Reserved, float, float]:
        job, since, took = self.holding.take_reported(slot)
        self._halts.pop(job.id, None)
        self._finished(1, took, monotonic())
        return job, since, took

    def _receive(self, message: ToSupervisor) -> None:
        match message:
            case Idle():
                self.collect(monotonic())
            case Report(slot, ending, action, attempts, delay, failure):
                job, since, took = self._take_reported(slot)
                outcome = Outcome(job, action, attempts, delay, failure)
                if throttles(outcome):
                    self.holding.revoke(monotonic())
                    self.pace.forget()
                self._results.ended(ending, outcome, since, took)
            case Returned(slot, value):
                job, since, took = self._take_reported(slot)
                self._results.succeeded([job], [since], [took], value)
            case Expired(slot):
                self._results.expired(self._take_reported(slot)[0])
            case Unplaced(slot, key, group):
                job = self._take_reported(slot)[0]
                assert self.ready
                target = self.ready.specs[job.name].target
                self._results.add([placed(job, target, key, group)], urgent=True)
            case Progressed(id, done, total):
                for job in (job for job, _ in self.holding.started() if job.id == id):
                    self._results.outgoing.add_progress(
                        retry.with_progress(job, self._rules(job), done, total)
                    )
            case Announced(id):
                self.announcing.pop(id, None)
            case Unfit(reason):
                log.warning("Replacing runner %d, because %s.", self.process.pid, reason)
                self.retire()
            case Loading(stack):
                self._start_up.stack = stack
            case Ready():
                self.ready = message
                self._announces_first_until = monotonic() + _TO_ANNOUNCE * bool(self.announcing)
                self._results.specs.clear()  # the latest runner has the current code
                self._results.specs.update(message.specs)
            case Broken(error):
                self.broken = error
        self._changed()
