"""Keeps the runners at strength, and shares jobs among them."""

import asyncio
import logging
from collections import deque
from contextlib import suppress
from time import monotonic

from queuekit.contracts import Outcome, Reserved
from queuekit.errors import ConfigError
from queuekit.worker.options import Options
from queuekit.worker.protocol import Ready
from queuekit.worker.supervisor.link import pauses
from queuekit.worker.supervisor.notifier import Notifier
from queuekit.worker.supervisor.runners.pace import share
from queuekit.worker.supervisor.runners.process import reap_orphans
from queuekit.worker.supervisor.runners.runner import Runner
from queuekit.worker.supervisor.settling.results import Results

log = logging.getLogger("queuekit")

_WHILE_JOBS_RUN = 0.1
"""Seconds between looks at the boards, if no job waits on them."""


class Pool:
    def __init__(self, options: Options, results: Results, changed: Notifier) -> None:
        self.runners: list[Runner] = []
        self._options = options
        self._size = options.min_processes if options.balance == "auto" else options.processes
        self._results = results
        self._changed = changed
        self._attention = Notifier()
        self._watching_closely = self._abandoned = False
        self._announced_twice: deque[Outcome] = deque(maxlen=1000)
        self._start_failure = ""
        self._pauses = pauses()
        self._spawn_at = 0.0
        self._loaded: Ready | None = None
        self._served_at = monotonic()
        self._trip = self._lease_end = 0.0

    @property
    def load(self) -> int:
        return sum(runner.holding.load - runner.holding.awaiting_skip for runner in self.runners)

    @property
    def finished(self) -> bool:
        """Whether no runner is left, and none is needed to announce a job."""
        return not self.runners and (self._abandoned or not self._results.unheard)

    def jobs(self) -> list[Reserved]:
        return [job for runner in self.runners for job in runner.holding.jobs()]

    def served_at(self) -> float:
        """When it was last seen to have a runner to give jobs to, or to need none."""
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
        rooms = list(zip(self._rooms(monotonic()), self.runners, strict=True))
        worth_it = any(room and runner.hungry(self._trip) for room, runner in rooms)
        return sum(room for room, _ in rooms) if worth_it else 0

    def give(self, jobs: list[Reserved], trip: float) -> None:
        """`trip` is how long their reserve took."""
        now, start = monotonic(), 0
        loads = [runner.holding.load for runner in self.runners]
        shares = share(len(jobs), loads, self._rooms(now))
        for runner, count in zip(self.runners, shares, strict=True):
            if count:
                runner.give(jobs[start : start + count], now)
                start += count
        self._results.hand_back(jobs[start:])
        self._trip += (trip - self._trip) / 4
        if not self._watching_closely:
            self.attend()

    def attend(self) -> None:
        """Look at the runners now."""
        self._attention.notify()

    def note_lease_end(self, at: float) -> None:
        self._lease_end = at
        for runner in self.runners:
            runner.process.board.lease_end[0] = at

    def halt_lost(self, leases: set[tuple[str, str]]) -> None:
        for runner in self.runners:
            runner.halt_lost(leases)
        self.attend()

    def heed_cancellations(self) -> None:
        for runner in self.runners:
            runner.heed_cancellations(also_waiting=True)
        self.attend()

    def replace(self) -> None:
        """Let the runners finish their running jobs, while new ones load the current code."""
        for runner in self.runners:
            runner.retire()
        self._spawn_at = 0.0
        self.attend()

    def resize(self, size: int) -> None:
        if self._size not in (0, size):
            log.info("Scaling from %d to %d runners.", self._size, size)
            self._size = size
            active = [runner for runner in self.runners if not runner.retired]
            for runner in sorted(active, key=lambda each: -each.holding.load)[size:]:
                runner.retire()
            self.attend()

    def close(self) -> None:
        self._size = 0
        self.replace()

    def abandon(self) -> None:
        for runner in self.runners:
            runner.abandon()
        self._abandoned = True
        self.close()

    def bury_dead(self) -> None:
        for runner in list(self.runners):
            if ending := runner.process.ending():
                expected = runner.retired
                runner.bury(ending)
                self.runners.remove(runner)
                if not (expected or runner.has_worked):
                    self._note_false_start(runner, ending)
                self._announce_again(runner)
        reap_orphans({runner.process.pid for runner in self.runners})
        self._changed.notify()
        self.attend()

    async def run(self) -> None:
        enforced_at = 0.0
        while True:
            now = monotonic()
            waiting = [runner.collect(now) for runner in self.runners if runner.holding.load]
            self._watching_closely = any(waiting)
            if now - enforced_at >= _WHILE_JOBS_RUN / 2 or not self._size:
                enforced_at = now
                for runner in self.runners:
                    if runner.holding.load or not runner.serving:
                        runner.enforce(now)
            short = self._fill(now)
            self._announce()
            self._changed.notify()
            busy = waiting or short or not all(runner.serving for runner in self.runners)
            if self._watching_closely:
                await self._attention.wait(min(runner.pace.look_in() for runner in self.runners))
            else:
                await self._attention.wait(_WHILE_JOBS_RUN if busy else None)

    async def limit_memory(self, limit: int) -> None:
        import psutil

        while True:
            await asyncio.sleep(0.5)
            for runner in [each for each in self.runners if each.serving and each.has_worked]:
                with suppress(psutil.Error):
                    if (used := psutil.Process(runner.process.pid).memory_info().rss) > limit:
                        log.info("Replacing runner %d, at %d MB.", runner.process.pid, used >> 20)
                        runner.wear_out()
                        self.attend()

    def _rooms(self, now: float) -> list[int]:
        """How many more jobs each runner can take.

        The last jobs of a worn-out runner count against the newest ones. Otherwise, long jobs
        that each wear a runner out would start processes without limit.
        """
        concurrency, rooms = self._options.concurrency, []
        finishing = sum(runner.holding.load for runner in self.runners if runner.worn_out)
        for runner in reversed(self.runners):
            room = runner.room(now, self._trip)
            if finishing and not runner.retired:
                room = min(room, max(concurrency - finishing - runner.holding.load, 0))
                finishing = max(finishing - concurrency, 0)
            rooms.append(room)
        return rooms[::-1]

    def _fill(self, now: float) -> bool:
        """Start the runners that are missing, and tell if some must wait."""
        missing = self._size - sum(not runner.retired for runner in self.runners)
        try:
            while missing > 0 and now >= self._spawn_at:
                self.runners.append(Runner(self._options, self._results, self._heard))
                self.note_lease_end(self._lease_end)
                missing -= 1
        except OSError as error:
            self._put_off(f"Cannot start a runner: {error}.")
        return missing > 0

    def _heard(self) -> None:
        self._loaded = self._loaded or next((r.ready for r in self.runners if r.ready), None)
        if self._start_failure and sum(r.serving for r in self.runners) == self._size > 0:
            self._start_failure = ""  # so the next one is logged, and its pauses start afresh
        if any(runner.retired for runner in self.runners):
            self.attend()
        self._changed.notify()

    def _note_false_start(self, runner: Runner, ending: str) -> None:
        if runner.ready:
            self._spawn_at = monotonic() + 0.1
        else:
            self._put_off(runner.broken or f"A runner {ending} while it loaded the application.")

    def _put_off(self, failure: str) -> None:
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
        unheard = self._results.unheard
        if not unheard or self._abandoned:
            return
        runner = next((each for each in self.runners if not each.retired), None)
        if runner is None and not self._size:
            try:
                self.runners.append(runner := Runner(self._options, self._results, self._heard))
                runner.retire()
            except OSError:
                unheard.clear()
        while runner and unheard:
            runner.announce(unheard.popleft())

    def _announce_again(self, dead: Runner) -> None:
        """Only once, because it may be a listener that kills its runner."""
        for outcome in dead.announcing.values():
            if outcome not in self._announced_twice:
                self._announced_twice.append(outcome)
                self._results.unheard.append(outcome)
