"""Keeps the right number of runners alive, and shares jobs among them."""

import asyncio
import logging
from collections import deque
from contextlib import suppress
from time import monotonic

from queuekit.contracts import Outcome, Reserved
from queuekit.errors import ConfigError
from queuekit.worker.options import Options
from queuekit.worker.protocol import Ready
from queuekit.worker.supervisor.notifier import Notifier
from queuekit.worker.supervisor.runners.prefetch import share
from queuekit.worker.supervisor.runners.process import reap_orphans
from queuekit.worker.supervisor.runners.runner import Runner
from queuekit.worker.supervisor.settling.answering import Answering
from queuekit.worker.supervisor.settling.collector import EndCollector
from queuekit.worker.supervisor.store_client import pauses

log = logging.getLogger("queuekit")

_POLL_EVERY = 0.1
"""Seconds between reads of the boards while they have no unstarted jobs."""


class Pool:
    def __init__(self, options: Options, collector: EndCollector, changed: Notifier) -> None:
        self.runners: list[Runner] = []
        self.answering = Answering()
        self.is_set_aside = False
        """Whether all the runners are kept empty, for a job that must be the worker's only one."""
        self._options = options
        self._size = options.min_processes if options.balance == "auto" else options.processes
        self._collector = collector
        self._changed = changed
        self._wakeup = Notifier()
        self._has_unstarted_jobs = self._abandoned = False
        self._announced_twice: deque[Outcome] = deque(maxlen=1000)
        self._start_failure = ""
        self._pauses = pauses()
        self._spawn_at = 0.0
        self._loaded: Ready | None = None
        self._served_at = monotonic()
        self._round_trip = self._lease_end = 0.0

    @property
    def load(self) -> int:
        return sum(runner.sent.load - runner.sent.awaiting_skip for runner in self.runners)

    @property
    def has_one_runner(self) -> bool:
        """Whether it is never to have more than one runner that takes jobs."""
        return self._options.processes == 1

    @property
    def finished(self) -> bool:
        """Whether no runner is left, and none is needed to announce a job."""
        return not self.runners and (self._abandoned or not self._collector.unannounced)

    def jobs(self) -> list[Reserved]:
        return [job for runner in self.runners for job in runner.sent.jobs()]

    def served_at(self) -> float:
        """Return when the pool last had a runner that takes jobs, or needed none."""
        if not self._size or any(runner.serving for runner in self.runners):
            self._served_at = monotonic()
        return self._served_at

    async def first_ready(self) -> Ready:
        await self._changed.until(
            lambda: self._loaded or (self._start_failure and not self._options.reload)
        )
        if self._loaded is None:
            raise ConfigError(self._start_failure)
        return self._loaded

    def wanted(self) -> int:
        """Return how many jobs the runners have room for, or 0 if none is running low yet."""
        rooms = list(zip(self._rooms(monotonic()), self.runners, strict=True))
        worth_it = any(room and runner.needs_jobs(self._round_trip) for room, runner in rooms)
        return sum(room for room, _ in rooms) if worth_it else 0

    def give(self, jobs: list[Reserved], round_trip: float | None = None) -> None:
        """Share jobs among the runners, and hand back those for which there is no room.

        `round_trip` is how long their reserve took, if they come straight from it.
        """
        now, start = monotonic(), 0
        loads = [runner.sent.load for runner in self.runners]
        shares = share(len(jobs), loads, self._rooms(now))
        for runner, count in zip(self.runners, shares, strict=True):
            if count:
                runner.give(jobs[start : start + count], now)
                start += count
        self._collector.hand_back(jobs[start:])
        if round_trip is not None:
            self._round_trip += (round_trip - self._round_trip) / 4
        if not self._has_unstarted_jobs:
            self.wake()

    def wake(self) -> None:
        """Make `run` check the runners now."""
        self._wakeup.notify()

    def note_lease_end(self, at: float) -> None:
        self._lease_end = at
        for runner in self.runners:
            runner.process.board.lease_end[0] = at

    def halt_lost(self, leases: set[tuple[str, str]]) -> None:
        for runner in self.runners:
            runner.halt_lost(leases)
        self.wake()

    def apply_cancellations(self) -> None:
        for runner in self.runners:
            runner.apply_cancellations(also_waiting=True)
        self.wake()

    def replace(self) -> None:
        """Let the runners finish their running jobs, while new ones load the current code."""
        for runner in self.runners:
            runner.retire()
        self._spawn_at = 0.0
        self.wake()

    def resize(self, size: int) -> None:
        if self._size not in (0, size):
            log.info("Scaling from %d to %d runners.", self._size, size)
            self._size = size
            active = [runner for runner in self.runners if not runner.retired]
            for runner in sorted(active, key=lambda each: -each.sent.load)[size:]:
                runner.retire()
            self.wake()

    def close(self) -> None:
        self._size = 0
        self.replace()

    def abandon(self) -> None:
        for runner in self.runners:
            runner.abandon()
        self._abandoned = True
        self.close()

    def reap_dead(self) -> None:
        """Remove the runners whose processes have ended, and settle the jobs that they held."""
        for runner in list(self.runners):
            if ending := runner.process.ending():
                expected = runner.retired
                runner.handle_death(ending)
                self.runners.remove(runner)
                if not (expected or runner.has_worked):
                    self._note_early_death(runner, ending)
                self._announce_again(runner)
        reap_orphans({runner.process.pid for runner in self.runners})
        self._changed.notify()
        self.wake()

    async def run(self) -> None:
        enforced_at = 0.0
        while True:
            now = monotonic()
            waiting = [runner.collect(now) for runner in self.runners if runner.sent.load]
            self._has_unstarted_jobs = any(waiting)
            if now - enforced_at >= _POLL_EVERY / 2 or not self._size:
                enforced_at = now
                for runner in self.runners:
                    if runner.sent.load or not runner.serving:
                        runner.enforce(now)
            is_short_of_runners = self._start_missing(now)
            self._announce()
            self._changed.notify()
            busy = (
                waiting or is_short_of_runners or not all(runner.serving for runner in self.runners)
            )
            if self._has_unstarted_jobs:
                await self._wakeup.wait(
                    min(runner.prefetch.poll_interval() for runner in self.runners)
                )
            else:
                await self._wakeup.wait(_POLL_EVERY if busy else None)

    async def limit_memory(self, limit: int) -> None:
        import psutil

        while True:
            await asyncio.sleep(0.5)
            for runner in [each for each in self.runners if each.serving and each.has_worked]:
                with suppress(psutil.Error):
                    if (used := psutil.Process(runner.process.pid).memory_info().rss) > limit:
                        log.info("Replacing runner %d, at %d MB.", runner.process.pid, used >> 20)
                        runner.retire_at_limit()
                        self.wake()

    def _rooms(self, now: float) -> list[int]:
        """Return how many more jobs each runner can take.

        The last jobs of a runner that has reached its limit count against the newest runners.
        Otherwise, long jobs that each bring a runner to its limit would start processes without
        end.
        """
        concurrency, rooms = self._options.concurrency, []
        finishing = sum(runner.sent.load for runner in self.runners if runner.at_limit)
        for runner in reversed(self.runners):
            room = 0 if self.is_set_aside else runner.room(now, self._round_trip)
            if finishing and not runner.retired:
                room = min(room, max(concurrency - finishing - runner.sent.load, 0))
                finishing = max(finishing - concurrency, 0)
            rooms.append(room)
        return rooms[::-1]

    def _start_missing(self, now: float) -> bool:
        """Start the missing runners, and return whether some are still missing."""
        missing = self._size - sum(not runner.retired for runner in self.runners)
        try:
            while missing > 0 and now >= self._spawn_at:
                self.runners.append(self._new_runner())
                self.note_lease_end(self._lease_end)
                missing -= 1
        except OSError as error:
            self._delay_next_start(f"Cannot start a runner: {error}.")
        return missing > 0

    def _new_runner(self) -> Runner:
        return Runner(self._options, self._collector, self.answering, self._on_message)

    def _on_message(self) -> None:
        self._loaded = self._loaded or next((r.ready for r in self.runners if r.ready), None)
        if self._start_failure and sum(r.serving for r in self.runners) == self._size > 0:
            # The next failure will be logged, and its pauses will start short again.
            self._start_failure = ""
        if any(runner.retired for runner in self.runners):
            self.wake()
        self._changed.notify()

    def _note_early_death(self, runner: Runner, ending: str) -> None:
        """Delay the next start, because this runner died before it was given any job."""
        if runner.ready:
            self._spawn_at = monotonic() + 0.1
        else:
            self._delay_next_start(
                runner.load_error or f"A runner {ending} while it loaded the application."
            )

    def _delay_next_start(self, failure: str) -> None:
        now = monotonic()
        if failure != self._start_failure or now - self._spawn_at > 60:
            self._pauses = pauses()
            if self._loaded or self._options.reload:
                log.error("%s The worker keeps trying.", failure)
        self._start_failure = failure
        self._spawn_at = now + next(self._pauses)

    def _announce(self) -> None:
        """A dead runner cannot tell the application about its jobs, so another one does.

        A worker that is stopping starts a runner for that alone.
        """
        unannounced = self._collector.unannounced
        if not unannounced or self._abandoned:
            return
        runner = next((each for each in self.runners if not each.retired), None)
        if runner is None and not self._size:
            try:
                self.runners.append(runner := self._new_runner())
                runner.retire()
            except OSError:
                unannounced.clear()
        while runner and unannounced:
            runner.announce(unannounced.popleft())

    def _announce_again(self, dead: Runner) -> None:
        """Queue what a dead runner had yet to announce.

        Each job gets only one more try, because its listener may be what killed the runner.
        """
        for outcome in dead.announcing.values():
            if outcome not in self._announced_twice:
                self._announced_twice.append(outcome)
                self._collector.unannounced.append(outcome)
