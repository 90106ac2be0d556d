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
from queuekit.execution.run_result import LEASE_LOST, TERMINATED
from queuekit.lifecycle.durable.requests import Question, Save
from queuekit.lifecycle.requeuing import with_key_and_group
from queuekit.worker.options import Options
from queuekit.worker.protocol import (
    Announce,
    Announced,
    Answered,
    Asked,
    Cancel,
    CancelledJobs,
    Expired,
    Idle,
    Interrupt,
    LoadFailed,
    Loading,
    NeedsReplacing,
    Progressed,
    Ready,
    Report,
    Requeued,
    Returned,
    Stop,
    ToSupervisor,
)
from queuekit.worker.supervisor.runners import suspects
from queuekit.worker.supervisor.runners.prefetch import Prefetch
from queuekit.worker.supervisor.runners.process import Process
from queuekit.worker.supervisor.runners.sent_jobs import SentJobs
from queuekit.worker.supervisor.runners.start_up import StartUp
from queuekit.worker.supervisor.settling.answering import Answering
from queuekit.worker.supervisor.settling.collector import EndCollector, throttles

log = logging.getLogger("queuekit")

_WAIT_BEHIND_OTHERS = 0.1
_WAIT_WITH_ROOM = 1.0
"""Seconds after which unstarted jobs are taken back.

The first applies if the runner is running all that it can, and the second if it is not.
"""
_CANCEL_WAIT, _FINISH_WAIT, _EXIT_WAIT = 0.5, 1.0, 10.0
"""Seconds allowed before a runner is killed: for a cancelled async handler to unwind, for other
jobs to finish beside a stuck one, and for the stop hooks to run.
"""
_LOAD_WAIT = 120.0
"""Seconds for which a stopping worker waits for the runner that is to announce a job."""
_ANNOUNCE_WAIT = 3.0
"""Seconds that a new runner gets to announce jobs before it is given any, which might crash it."""
_STALLED_AFTER = 10.0
"""Seconds after which a runner that neither starts nor skips its jobs is replaced."""


class _Halt(NamedTuple):
    """A job that must stop, with the error to record and the time at which it counts as stuck."""

    error: str
    deadline: float


class Runner:
    def __init__(
        self,
        options: Options,
        collector: EndCollector,
        answering: Answering,
        changed: Callable[[], None],
    ) -> None:
        self.process = Process(options, self._receive)
        self.sent = SentJobs(self.process.board)
        self.ready: Ready | None = None
        self.load_error = ""
        self.retired = self.dead = False
        self.at_limit = False
        """Whether it has reached `--runner-jobs` or `--memory`."""
        self.set_aside = False
        """Whether it is kept empty for a job that must run alone."""
        self.has_worked = False
        self.announcing: dict[str, Outcome] = {}
        """By id, the jobs of dead runners about which this one has yet to tell the application."""
        self._start_up = StartUp(self.process.pid)
        self._jobs_left = options.runner_jobs or sys.maxsize
        self.concurrency = options.concurrency
        self._collector = collector
        self._answering = answering
        self._changed = changed
        self.prefetch = Prefetch(options.concurrency)
        self._finished_at = self._announces_first_until = -math.inf
        self._told_cancelled: set[str] = set()
        self._halts: dict[str, _Halt] = {}
        self._kill_at = self._stalled_since = math.inf
        self._stopped = self._killed = self._abandoned = False

    @property
    def serving(self) -> bool:
        """Whether it is ready and takes new jobs."""
        if self.announcing and monotonic() < self._announces_first_until:
            return False
        return self.ready is not None and not self.retired

    def room(self, now: float, round_trip: float) -> int:
        """How many more jobs it can take."""
        if not self.serving or self.set_aside or self.sent.is_taking_back:
            return 0
        load = self.sent.load
        if load >= self.concurrency and now - self._finished_at > _WAIT_BEHIND_OTHERS:
            return 0
        return max(
            min(self.concurrency + self.prefetch.window(round_trip), self._jobs_left) - load, 0
        )

    def needs_jobs(self, round_trip: float) -> bool:
        """Whether it has so few jobs left that it is time to reserve more."""
        return self.sent.load <= self.concurrency + self.prefetch.reserve_at(round_trip)

    def give(self, jobs: list[Reserved], now: float) -> None:
        self.has_worked, self._stalled_since = True, math.inf
        for run in self.sent.place(jobs, now):
            self.process.send(run)

    def announce(self, outcome: Outcome) -> None:
        self.announcing[outcome.job.id] = outcome
        self.process.send(Announce(outcome))

    def retire(self) -> None:
        """Give it no more jobs, and let it stop when its running jobs have finished."""
        self.retired = True
        self.sent.revoke(monotonic())

    def retire_at_limit(self) -> None:
        self.at_limit = True
        self.retire()

    def abandon(self) -> None:
        """Kill it now. Its jobs are handed back without using up an attempt."""
        self.retired = self._abandoned = True
        self._kill()

    def give_up_slots(self) -> None:
        """Kill it if it has a job that fills a group's slot, because the lease is about to end."""
        if not self._killed and self.process.board.fills_group_slots():
            log.warning("Stopping runner %d: its slots cannot be renewed.", self.process.pid)
            self.abandon()

    def halt_lost(self, leases: Collection[tuple[str, str]]) -> None:
        """Stop the jobs with these ids and tokens, which are no longer this worker's."""
        now = monotonic()
        if any((job.id, job.token) in leases for job in self.sent.jobs()):
            self.sent.revoke(now)
        for job, _ in self.sent.started():
            if (job.id, job.token) in leases and job.id not in self._halts:
                log.warning("Stopping %s %s, whose lease was lost.", job.name, job.id)
                self._halt(job, LEASE_LOST, now)

    def apply_cancellations(self, *, also_waiting: bool) -> None:
        """Tell the runner which of its running jobs are cancelled, and stop those to terminate.

        With `also_waiting`, take back its unstarted jobs if one of them is cancelled.
        """
        cancelled, now = self._collector.cancelled, monotonic()
        if also_waiting and any(job.id in cancelled for job in self.sent.jobs()):
            self.sent.revoke(now)
        running = {job.id: job for job, _ in self.sent.started() if job.id in cancelled}
        if running.keys() - self._told_cancelled:
            self._told_cancelled = set(running)
            self.process.send(CancelledJobs(self._told_cancelled))
        for id, job in running.items():
            if cancelled[id] and id not in self._halts:
                self._halt(job, TERMINATED, now)

    def collect(self, now: float) -> bool:
        """Pass on the jobs that have succeeded, and return whether any are waiting to start."""
        # This is read first. If no job is waiting any more, the jobs that ran before the last one
        # are then sure to be found below.
        since = self.sent.waiting_since()
        if (done := self.sent.take_done()).jobs:
            self._finished(len(done.jobs), sum(done.took), now)
            self._collector.succeeded(*done)
        if since is not None and now - since > _WAIT_BEHIND_OTHERS:
            full = len(self.sent.started()) >= self.concurrency
            if full or now - since > _WAIT_WITH_ROOM:
                self.sent.revoke(now)
                self.prefetch.forget()
        self._collector.hand_back(self.sent.take_revoked(now))
        if since is None and self.sent.load - self.sent.awaiting_skip >= self._jobs_left:
            self.retire_at_limit()  # It has started the last job that `--runner-jobs` allows it.
        return since is not None

    def enforce(self, now: float) -> None:
        """Stop overdue jobs, and stop or kill the runner if it is retired or stuck."""
        if not self.ready:
            self._start_up.report_if_slow(now)
        if self._collector.cancelled:
            self.apply_cancellations(also_waiting=False)
        started = self.sent.started()
        running = {job.id for job, _ in started}
        self._halts = {id: halt for id, halt in self._halts.items() if id in running}
        for job, since in started:
            if job.id not in self._halts:
                self._enforce_timeouts(job, now - since, now)
        if stuck := [halt.deadline for halt in self._halts.values() if halt.deadline <= now]:
            self.retire()
            if len(stuck) == len(started) or now >= min(stuck) + _FINISH_WAIT:
                self._kill()
        stalled = self.sent.awaiting_skip and not started
        self._stalled_since = min(self._stalled_since, now) if stalled else math.inf
        if now - self._stalled_since > _STALLED_AFTER and not self._killed:
            log.warning("Replacing runner %d, which starts no job.", self.process.pid)
            self.abandon()
        if self.retired and not self._stopped and not self.sent.load:
            # One that is still loading has nothing to finish, unless it has a job to announce.
            allowed = _EXIT_WAIT if self.ready else _LOAD_WAIT if self.announcing else 0
            self._kill_at = min(self._kill_at, now + allowed)
            if not self.announcing:
                self._stopped = True
                self.process.send(Stop())
        if now >= self._kill_at:
            self._kill()

    def handle_death(self, ending: str) -> None:
        """Settle the jobs that the dead process held. `ending` says how it died."""
        self.retired = self.dead = True
        if self.sent.load:
            self.process.kill()  # This kills any processes that its handlers started.
        self.process.close()
        now = monotonic()
        self.collect(now)
        started = self.sent.started() + self.sent.unreported()
        if self.ready and not (self._stopped or self._killed):
            log.warning("Runner %d %s.", self.process.pid, ending)
        self._halts = {id: halt for id, halt in self._halts.items() if halt.error != LEASE_LOST}
        outcomes = [self._after_death(job, ending, alone=len(started) == 1) for job, _ in started]
        seconds = [now - since for _, since in started]
        if self.ready and not (self._killed or self._halts):
            outcomes = suspects.narrowed(outcomes, seconds, self.ready.rules)
        for outcome, took in zip(outcomes, seconds, strict=True):
            if outcome.job.id in self._halts or not self._killed:
                self._collector.died(outcome, took)
            else:
                self._collector.interrupted(outcome)
        ids = {job.id for job, _ in started}
        self._collector.hand_back([job for job in self.sent.jobs() if job.id not in ids])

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
            spec = self.ready.specs.get(job.name) if self.ready else None
            is_free = self._abandoned and (spec is None or spec.may_repeat)
            return retry.hand_back(job) if is_free else retry.after_interruption(job)
        return retry.after_crash(job, self._rules(job), f"its runner {ending}", alone=alone)

    def _halt(self, job: Reserved, error: str, now: float) -> None:
        assert self.ready
        spec = self.ready.specs.get(job.name)
        if spec and spec.is_async:
            self.process.send(Cancel(job.id, error))
            now += _CANCEL_WAIT
        self._halts[job.id] = _Halt(error, now)

    def _kill(self) -> None:
        self._killed = True
        self.process.kill()

    def _rules(self, job: Reserved) -> Rules:
        assert self.ready
        return self.ready.rules.of(self.ready.specs.get(job.name), job.headers)

    def _finished(self, jobs: int, seconds: float, now: float) -> None:
        self.prefetch.add(jobs, seconds, now)
        self._finished_at = now
        self._jobs_left -= jobs

    def _take_reported(self, slot: int) -> tuple[Reserved, float, float]:
        job, since, took = self.sent.take_reported(slot)
        self._halts.pop(job.id, None)
        self._finished(1, took, monotonic())
        return job, since, took

    def _pass_on(self, questions: list[tuple[int, Question]]) -> None:
        for number, question in questions:
            request = question.request
            if isinstance(request, Save) and request.attempts:
                # A later timeout or crash must count from these too.
                for job in (job for job, _ in self.sent.started() if job.id == question.id):
                    job.attempts = request.attempts
            self._answering.add(self._reply, number, question)

    def _reply(self, answered: Answered) -> None:
        if not self.dead:
            self.process.send(answered)

    def _receive(self, message: ToSupervisor) -> None:
        match message:
            case Asked(questions):
                self._pass_on(questions)
                return
            case Idle():
                self.collect(monotonic())
            case Report(slot, ending, action, attempts, delay, failure, wait):
                job, since, took = self._take_reported(slot)
                outcome = Outcome(job, action, attempts, delay, failure, wait=wait)
                if throttles(outcome):
                    self.sent.revoke(monotonic())
                    self.prefetch.forget()
                self._collector.ended(ending, outcome, since, took)
            case Returned(slot, value):
                job, since, took = self._take_reported(slot)
                self._collector.succeeded([job], [since], [took], {job.id: value})
            case Expired(slot):
                self._collector.expired(self._take_reported(slot)[0])
            case Requeued(slot, key, group):
                job = self._take_reported(slot)[0]
                assert self.ready
                target = self.ready.specs[job.name].target
                self._collector.add([with_key_and_group(job, target, key, group)], urgent=True)
            case Progressed(id, done, total):
                for job in (job for job, _ in self.sent.started() if job.id == id):
                    self._collector.outgoing.add_progress(retry.with_progress(job, done, total))
            case Announced(id):
                self.announcing.pop(id, None)
            case NeedsReplacing(reason):
                log.warning("Replacing runner %d, because %s.", self.process.pid, reason)
                self.retire()
            case Loading(stack):
                self._start_up.stack = stack
            case Ready():
                self.ready = message
                if self._jobs_left == sys.maxsize:
                    self._jobs_left = message.runner_jobs or sys.maxsize
                self._announces_first_until = monotonic() + _ANNOUNCE_WAIT * bool(self.announcing)
                self._collector.note_load(message.specs)
            case LoadFailed(error):
                self.load_error = error
        self._changed()
