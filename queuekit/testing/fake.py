"""`FakeQueue`: every connection in memory, on a clock that the test moves."""

import asyncio
import math
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from itertools import product
from typing import Any, Self, Unpack

from queuekit.contracts import BATCH_JOBS, State
from queuekit.contracts.queues import SCHEDULES, main_queue
from queuekit.dispatch import sender
from queuekit.dispatch.handle import store_of
from queuekit.errors import InvalidJob, QueueError
from queuekit.execution import finish
from queuekit.history import upkeep
from queuekit.jobs.handler import handlers
from queuekit.jobs.options import DispatchOptions, Duration, check
from queuekit.lifecycle.durable.waiting import FOR_EVER
from queuekit.lifecycle.settler import Settler
from queuekit.settings.connections import configuration, stand_in
from queuekit.testing.matching import Pattern, Where, describe_dispatches, name_of
from queuekit.testing.outer import Outer
from queuekit.testing.recording import INSTANT, Clock, Dispatched, Recording
from queuekit.testing.working import Run, Worker
from queuekit.workflows.schedules import ticks
from queuekit.workflows.schedules.changes import Declare, as_job
from queuekit.workflows.schedules.definition import Definition
from queuekit.workflows.schedules.entry import Fleet

Arguments = Mapping[str, Any] | None
_TOLERANCE = 5e-4
"""Times that differ by less than this many seconds count as equal, to allow for rounding."""
_LEASE = 1e9
_NO_ERRORS = ("released", "waiting", "cancelled")
_REMOVABLE: tuple[State, ...] = ("ready", "delayed", "waiting", "failed")


class FakeQueue:
    """Inside `with`, dispatches reach no server. They are recorded, and run only on request.

    A `job` is a `@job`, a call of one made with `.bind()`, a Django task, or a job's name.
    """

    def __init__(self, *, max_runs: int = 10_000) -> None:
        self.max_runs = max_runs
        """The most runs in one call.

        More suggests that jobs dispatch, release or retry for ever.
        """
        self.outer = Outer()
        self._clock = Clock()
        self._log: dict[str, Dispatched] = {}
        self._stores: dict[str, Recording] = {}
        self._fleet = Fleet((), {})
        self._loop = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        self._exit: ExitStack | None = None

    def __enter__(self) -> Self:
        sender.flush()
        with ExitStack() as stack:
            stack.enter_context(stand_in(self._store))
            stack.callback(sender.flush)
            stack.callback(self._loop.close)
            self.outer.see_through(stack)
            self._exit = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        stack, self._exit = self._exit, None
        if stack:
            stack.close()

    @property
    def now(self) -> datetime:
        """The queue's time. The application's own clock is left alone."""
        return datetime.fromtimestamp(self._clock.now, UTC)

    def dispatched(
        self, job: Any = None, arguments: Arguments = None, **where: Unpack[Where]
    ) -> list[Dispatched]:
        """The jobs that have been stored, in order, whether or not they have run since."""
        sender.flush()  # On an event loop, the push after a commit is done by another thread.
        return list(filter(Pattern(job, arguments, where).matches, list(self._log.values())))

    def assert_dispatched(
        self, job: Any, arguments: Arguments = None, *, times: int = 1, **where: Unpack[Where]
    ) -> None:
        """Assert that exactly `times` stored jobs match. They may have other arguments too."""
        __tracebackhide__ = True
        if (found := len(self.dispatched(job, arguments, **where))) != times:
            expected = {0: "no dispatch", 1: "1 dispatch"}.get(times, f"{times} dispatches")
            raise AssertionError(
                f"Expected {expected} of {Pattern(job, arguments, where)}, and found {found}."
                + describe_dispatches(self.dispatched())
            )

    def assert_not_dispatched(
        self, job: Any, arguments: Arguments = None, **where: Unpack[Where]
    ) -> None:
        __tracebackhide__ = True
        self.assert_dispatched(job, arguments, times=0, **where)

    def assert_nothing_dispatched(self) -> None:
        __tracebackhide__ = True
        self.assert_dispatched(None, times=0)

    def clear(self) -> None:
        """Forget the dispatches so far, and remove their jobs. Schedules stay."""
        sender.flush()
        self._log.clear()
        for store in self._stores.values():
            store.forget_waiting()
            queues = [queue for queue in store.counts() if main_queue(queue) != SCHEDULES]
            for queue, state in product(queues, _REMOVABLE):
                while jobs := store.browse(queue, state, 0, BATCH_JOBS):
                    store.remove(queue, state, [job.id for job in jobs])

    def schedule(self, *jobs: Any) -> None:
        """From now on, dispatch the ticks that these jobs declare, or else all imported jobs.

        Those of `queuekit.schedule()` tick without this.
        """
        self._check_entered()
        imported = [name for name, handler in handlers.items() if handler.spec.is_scheduled]
        for name in map(name_of, jobs) if jobs else imported:
            if name not in handlers or not handlers[name].spec.is_scheduled:
                raise InvalidJob(f"{name} has no schedule. Give its @job the option cron or every.")
            definition = Definition.of(handlers[name].spec)
            self._fleet.schedules[name] = {definition.digest}
            store_of(definition.target.connection).push([as_job(Declare(name, definition))])
        self._tick()

    def run(self, *, allow_errors: bool = False) -> list[Run]:
        """Run the jobs that are ready, and those that they make ready. The clock stands still.

        A handler's exception is raised, once its job is settled, unless errors are allowed.
        """
        return self._work_blocking("run", 0, allow_errors)

    def advance(self, by: Duration | datetime, *, allow_errors: bool = False) -> list[Run]:
        """Move the clock by so long, or to a time, and run each job as it falls due."""
        return self._work_blocking("advance", self._after(by), allow_errors)

    def drain(self, *, allow_errors: bool = False) -> list[Run]:
        """Advance until no job is waiting, through all delays and retries."""
        return self._work_blocking("drain", math.inf, allow_errors)

    async def arun(self, *, allow_errors: bool = False) -> list[Run]:
        """`run`, with async handlers on the test's event loop."""
        return await self._work(0, allow_errors)

    async def aadvance(self, by: Duration | datetime, *, allow_errors: bool = False) -> list[Run]:
        return await self._work(self._after(by), allow_errors)

    async def adrain(self, *, allow_errors: bool = False) -> list[Run]:
        return await self._work(math.inf, allow_errors)

    def _work_blocking(self, method: str, until: float, allow_errors: bool) -> list[Run]:
        if asyncio._get_running_loop():
            raise QueueError(f"In an async test, use `await fake_queue.a{method}()`.")
        return finish(self._work(until, allow_errors, blocking=True))

    async def _work(self, until: float, allow_errors: bool, blocking: bool = False) -> list[Run]:
        self._check_entered()
        runs: list[Run] = []
        while True:
            next_tick, idle = self._tick(), True
            for name, queue, wait in list(self._waits()):
                connection = configuration().connection(name)
                worker = Worker(connection, lambda: self._clock.now, self._loop)
                if not wait and (taken := await worker.take(queue, blocking=blocking)) is not None:
                    runs += taken
                    idle = False
                    self._check(runs, taken, allow_errors)
            if not idle:
                continue
            now = self._clock.now
            soonest = min((now + max(wait, INSTANT) for *_, wait in self._waits()), default=None)
            if soonest is None and until == math.inf:
                self._trim_history()
                return runs
            moment = min(soonest or math.inf, next_tick)
            if moment > max(until, now) + _TOLERANCE:
                self._clock.reach(until)
                self._trim_history()
                return runs
            self._clock.reach(moment)

    def _trim_history(self) -> None:
        for name, store in list(self._stores.items()):
            upkeep.trim(store, configuration().connection(name).history, self._clock.now)

    def _check(self, runs: list[Run], latest: list[Run], allow_errors: bool) -> None:
        for run in latest:
            if run.exception is not None and run.outcome not in _NO_ERRORS and not allow_errors:
                with suppress(Exception):  # Not every exception takes a note.
                    run.exception.add_note(
                        f"Raised by attempt {run.attempt} of the job {run.name}. If the test "
                        "expects that, pass allow_errors=True."
                    )
                raise run.exception
        if len(runs) > self.max_runs:
            name, count = Counter(run.name for run in runs).most_common(1)[0]
            raise AssertionError(
                f"The jobs do not end: {name} has run {count:,} times. Use advance() for a set "
                "time, or raise max_runs."
            )

    def _waits(self) -> Iterator[tuple[str, str, float]]:
        """Yield each connection and queue that has jobs, with the seconds until one is ready."""
        sender.flush()
        for name, store in list(self._stores.items()):
            for queue, wait in sorted(store.survey().waits.items()):
                if main_queue(queue) != SCHEDULES and wait < FOR_EVER / 2:
                    yield name, queue, wait

    def _tick(self) -> float:
        """Dispatch the ticks that are due, and return the time at which to look again."""
        sender.flush()
        wait = math.inf
        for store in list(self._stores.values()):
            if any(main_queue(queue) == SCHEDULES for queue in store.survey().waits):
                ticks.run_all(Settler(store), _LEASE, lambda: self._fleet)
                wait = min(wait, store.survey().waits.get(SCHEDULES, wait))
        return self._clock.now + max(wait, INSTANT)

    def _after(self, by: Duration | datetime) -> float:
        option = "at" if isinstance(by, datetime) else "delay"
        value: float = check({option: by}, DispatchOptions, "advance()")[option]
        if option == "at" and value < self._clock.now - _TOLERANCE:
            raise InvalidJob(f"advance() cannot go back to {by}: it is {self.now} already.")
        return value if option == "at" else self._clock.now + value

    def _store(self, connection: str) -> Recording:
        return self._stores.setdefault(connection, Recording(connection, self._clock, self._log))

    def _check_entered(self) -> None:
        if not self._exit:
            raise QueueError("This FakeQueue is not in use. Write `with FakeQueue() as queue:`.")
