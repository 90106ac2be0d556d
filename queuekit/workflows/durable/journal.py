"""What one run of a durable job has saved and is waiting for, and the rules that it must keep."""

import asyncio
import threading
import time
from functools import partial
from types import TracebackType
from typing import NoReturn

from queuekit.contracts import Outcome, Reserved, Wait, retry
from queuekit.contracts.retry import Awaited
from queuekit.errors import Misuse, QueueError
from queuekit.jobs.options import step_name
from queuekit.jobs.running import Host, Run, running
from queuekit.lifecycle.durable import saved
from queuekit.lifecycle.durable.requests import Answer, Read, Request, Save
from queuekit.lifecycle.durable.saved import STEPS, WAKES, Kind, Progress, Saved
from queuekit.transactions import joining

MOST_STEPS, MOST_BYTES = 10_000, 16 << 20
_QUIET_TURNS = 20
"""A task that begins no step within so many turns of the event loop is not about to."""
_FIRST_PAUSE, _LONGEST_PAUSE = 0.0005, 0.02
_creating = threading.Lock()


class Journal:
    def __init__(self, job: Reserved, host: Host) -> None:
        self._job, self._host = job, host
        self.progress: Progress | None = None
        """It is read from the store once, by the first operation that needs it."""
        self.is_reading = False
        self.steps = 0
        self.used: dict[str, object] = {}
        """By name, the operations of this run. A step that has raised can be tried again."""
        self.active: set[str] = set()
        """The names of the operations that are under way, and are not just waiting."""
        self.awaited: dict[str, Awaited] = {}
        self.unsaved: list[Saved] = []
        """Failed calls. Each is saved only if the handler goes on, so that a retry of the job sees
        a success of the call that has come meanwhile."""

    @property
    def is_busy(self) -> bool:
        return bool(self.active or self.awaited)

    def wait(self) -> Outcome:
        """Return the outcome that makes the job wait for its next signal or its earliest deadline.

        A signal that has arrived since the job's signals were read ends this wait at once.
        """
        assert self.progress
        awaited = tuple(self.awaited.values())
        ends = [each.deadline for each in awaited if each.deadline is not None]
        seconds = max(min(ends) - self._host.now(), 0) if ends else None
        return retry.after_wait(self._job, Wait(self.progress.weight + WAKES, seconds), awaited)


class Operation:
    """One step, sleep, wait or call. Enter it with `with`, and then `begin` it."""

    def __init__(self, function: str, name: object, *, blocking: bool) -> None:
        what = f"durable.{function if blocking else 'a' + function}()"
        if (run := running.get(None)) is None:
            raise QueueError(
                f"{what} was called outside a job. Dispatch the function instead of calling it. "
                "In a thread of your own, run it in contextvars.copy_context()."
            )
        try:
            self.name = step_name(name, what)
        except ValueError as rule:
            raise Misuse(str(rule)) from None
        if blocking and run.is_async and asyncio._get_running_loop():
            raise Misuse(f"{what} would block the event loop. Use `await durable.a{function}()`.")
        self.run: Run = run
        self.label = f"The {function.removesuffix('_for')} {self.name!r}"
        self.keeps_name = False
        """Whether the name stays used even if the operation raises."""
        self._blocking = blocking
        if run.journal is None:
            with _creating:
                run.journal = run.journal or Journal(run.job, run.host)
        self._journal: Journal = run.journal

    def __enter__(self) -> "Operation":
        self.run.check_may_begin(self.label)
        if self.run.host.is_cancelled(self.run.job):
            self._give_up()
        self.refuse_transaction("is inside a transaction. Put the transaction inside a step")
        if self._journal.used.setdefault(self.name, self) is not self:
            raise Misuse(
                f"The name {self.name!r} is used twice in one run, and steps are known by their "
                f"names. In a loop, add something that differs, as in f'{self.name}:{{number}}'."
            )
        self._journal.active.add(self.name)
        return self

    def __exit__(
        self, kind: object, error: BaseException | None, frames: TracebackType | None
    ) -> None:
        self._journal.active.discard(self.name)
        if error is not None and not self.keeps_name:
            del self._journal.used[self.name]

    def refuse_transaction(self, problem: str) -> None:
        if joining.resolvers and joining.choose(joining.open_here()):
            raise Misuse(f"{self.label} {problem}, because a rollback cannot undo what is saved.")

    async def begin(self) -> Progress:
        journal, pause = self._journal, _FIRST_PAUSE
        while journal.progress is None:
            with _creating:
                is_reader, journal.is_reading = not journal.is_reading, True
            if is_reader:
                await self._read()
            else:
                pause = await self._pause(pause)
        while journal.unsaved:
            await self._write(journal.unsaved.pop())
        return journal.progress

    def find(self, kind: Kind) -> Saved | None:
        progress = self._progress
        if found := progress.found.get((kind, self.name)):
            return found
        if (
            progress.damaged
            and saved.signal_name(kind, self.name, progress.stamp) in progress.damaged
        ):
            raise Misuse(
                f"{self.label} is saved, but is corrupt. `queuekit retry --from-start` forgets it."
            )
        return None

    def count(self) -> None:
        """Raise if the job has no room for another step. Call this before running a new one."""
        if self._journal.steps >= MOST_STEPS:
            raise Misuse(
                f"{self.label} is one more than the {MOST_STEPS:,} steps that a job can have. Do "
                "more in each step, or dispatch another job for the rest."
            )

    def check_size(self, more: int) -> None:
        if self._progress.size + more > MOST_BYTES:
            raise Misuse(
                f"{self.label} takes the job's saved values over {MOST_BYTES >> 20} MiB. Return a "
                "key to the data instead."
            )

    async def save(self, what: Saved) -> Saved:
        self.keeps_name = True
        self.check_size(len(what.value.json) + len(what.value.note))
        await self._write(what)
        return what

    def save_if_it_goes_on(self, what: Saved) -> None:
        self._journal.unsaved.append(what)

    async def ask(self, request: Request) -> Answer:
        answer: Answer = await self.run.host.ask(self.run.job, request, blocking=self._blocking)
        if answer.is_stale:
            self._give_up()
        if answer.refusal:
            raise Misuse(f"{self.label} cannot be saved. {answer.refusal}")
        return answer

    async def wait(self, awaited: Awaited) -> NoReturn:
        """Let the steps beside this one get as far as they can, and then unwind the handler."""
        journal = self._journal
        journal.awaited[self.name] = awaited
        journal.active.discard(self.name)
        try:
            await self._until_others_are_idle()
        except BaseException:
            if not self.run.unwinding:  # The handler has cancelled this wait, and goes on.
                del journal.awaited[self.name]
            raise
        self.run.unwind(journal.wait)

    @property
    def _progress(self) -> Progress:
        assert self._journal.progress
        return self._journal.progress

    async def _read(self) -> None:
        journal = self._journal
        try:
            progress = Progress(self.run.job.key, (await self.ask(Read())).signals)
            journal.steps = sum(kind in STEPS for kind, _ in progress.found)
            journal.progress = progress
        finally:
            journal.is_reading = False

    async def _write(self, what: Saved) -> None:
        job, progress = self.run.job, self._progress
        what.at = what.at or self.run.host.now()
        name = saved.signal_name(what.kind, what.name, progress.stamp)
        forgiven = retry.after_saving(job)
        await self.ask(Save(name, saved.encode(what), forgiven))
        job.attempts = forgiven or job.attempts
        progress.add(what)
        self._journal.steps += what.kind in STEPS

    async def _until_others_are_idle(self) -> None:
        turns, pause = 0, _FIRST_PAUSE
        while self._journal.active or (not self._blocking and turns < _QUIET_TURNS):
            if self._journal.active:
                turns, pause = 0, await self._pause(pause)
            else:
                turns += 1
                await asyncio.sleep(0)

    async def _pause(self, seconds: float) -> float:
        """Sleep for `seconds`, and return how long to sleep the next time."""
        if self._blocking:
            time.sleep(seconds)
        else:
            await asyncio.sleep(seconds)
        return min(2 * seconds, _LONGEST_PAUSE)

    def _give_up(self) -> NoReturn:
        """Unwind the handler, because the job is cancelled or now belongs to another worker."""
        self.run.unwind(partial(retry.after_release, self.run.job, 0))
