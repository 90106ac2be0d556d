"""Runs jobs in the order received, up to `concurrency` at once.

A lane is the right to run one job. It goes from job to job, on a thread for a sync handler and as
a task for an async one, until none is waiting.
"""

import os
import threading
from collections import deque
from contextlib import suppress
from contextvars import copy_context
from queue import SimpleQueue
from time import monotonic
from typing import TYPE_CHECKING, Any

from queuekit.contracts import Reserved
from queuekit.contracts.retry import Rules
from queuekit.jobs import hooks
from queuekit.jobs.calling import call
from queuekit.jobs.handler import Handler, handlers
from queuekit.jobs.running import serving
from queuekit.worker.board import DONE, REPORTED, RUNNING, SKIPPED, Board
from queuekit.worker.protocol import Idle, Message, Report, Returned, Unplaced
from queuekit.worker.runner import endings
from queuekit.worker.runner.channel import Channel
from queuekit.worker.runner.loop import loop_thread
from queuekit.worker.runner.orm import with_live_connections

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop, Task

Entry = tuple[int, Reserved]
"""A job and its slot on the board."""


class Lanes:
    def __init__(self, board: Board, channel: Channel, concurrency: int, rules: Rules) -> None:
        self._board = board
        self._channel = channel
        self._rules = rules
        self._call = with_live_connections(call)
        self._context = copy_context()
        self._async = {name for name, handler in handlers.items() if handler.is_async}
        self._loop: AbstractEventLoop = loop_thread().loop if self._async else None  # type: ignore[assignment]
        self._lock = threading.Lock()
        self._waiting: deque[Entry] = deque()
        self._free = concurrency
        self._for_threads: SimpleQueue[Entry | None] = SimpleQueue()
        self._spare_threads = iter(range(concurrency - 1))
        self._tasks: dict[int, tuple[str, Task[None]]] = {}
        self._cancelled: dict[int, str] = {}
        self._forked = False
        os.register_at_fork(after_in_child=lambda: setattr(self, "_forked", True))

    def add(self, slot: int, jobs: list[Reserved]) -> None:
        with self._lock, suppress(IndexError):
            self._waiting.extend(enumerate(jobs, slot))
            while self._free:
                self._open_lane(self._waiting.popleft())
                self._free -= 1

    def serve(self) -> None:
        """Lend this thread to lanes until `stop`."""
        while entry := self._for_threads.get():
            self._run_on_thread(entry)
        self._for_threads.put(None)

    def stop(self) -> None:
        self._for_threads.put(None)

    def cancel(self, id: str, error: str) -> None:
        def cancel_task() -> None:
            for slot, (its_id, task) in self._tasks.items():
                if its_id == id and self._board.states[slot] == RUNNING:
                    self._cancelled[slot] = error
                    task.cancel()

        self._loop.call_soon_threadsafe(cancel_task)

    def _open_lane(self, entry: Entry) -> None:
        if entry[1].name in self._async:
            self._loop.call_soon_threadsafe(self._start_task, entry)
            return
        self._for_threads.put(entry)
        if next(self._spare_threads, None) is not None:
            threading.Thread(target=self.serve, name="queuekit-job", daemon=True).start()

    def _run_on_thread(self, entry: Entry | None) -> None:
        while entry:
            slot, job = entry
            if job.name in self._async:
                return self._open_lane(entry)
            if self._begin(slot):
                try:
                    if (handler := handlers.get(job.name)) is None:
                        raise endings.without_handler(job)
                    if not (handler.traits and self._sent_for_placing(slot, handler, job)):
                        value = self._context.copy().run(self._call, handler, job)
                        self._succeed(slot, handler, value)
                except BaseException as error:
                    self._report(slot, job, error)
            entry = self._next()
        return None

    def _start_task(self, entry: Entry) -> None:
        task = self._loop.create_task(self._run_as_task(*entry), context=self._context.copy())
        self._tasks[entry[0]] = entry[1].id, task

    async def _run_as_task(self, slot: int, job: Reserved) -> None:
        if self._begin(slot):
            try:
                handler = handlers[job.name]
                if not (handler.traits and self._sent_for_placing(slot, handler, job)):
                    self._succeed(slot, handler, await self._call(handler, job))
            except BaseException as error:
                self._report(slot, job, error)
        del self._tasks[slot]
        self._cancelled.pop(slot, None)
        if entry := self._next():
            (self._start_task if entry[1].name in self._async else self._open_lane)(entry)

    def _begin(self, slot: int) -> bool:
        board = self._board
        board.since[slot] = monotonic()
        # In this order: a supervisor that revokes a job, and then finds it unstarted, may be sure.
        board.states[slot] = RUNNING
        if board.revoked[slot]:
            board.states[slot] = SKIPPED
            return False
        return True

    def _end(self, slot: int, state: int) -> None:
        if self._forked:  # a child of the handler has left it, and must not pass for the runner
            os._exit(int(state != DONE))
        board = self._board
        board.took[slot] = monotonic() - board.since[slot]
        board.states[slot] = state

    def _succeed(self, slot: int, handler: Handler, value: Any) -> None:
        if handler.spec.keep_result and not self._forked:
            self._end_with(slot, Returned(slot, *handler.returned.encode(value)))
        else:
            self._end(slot, DONE)

    def _sent_for_placing(self, slot: int, handler: Handler, job: Reserved) -> bool:
        if traits := handler.traits_lacking(job):
            self._end_with(slot, Unplaced(slot, *traits))
        return bool(traits)

    def _end_with(self, slot: int, message: Message) -> None:
        self._end(slot, REPORTED)
        self._channel.send(message)

    def _report(self, slot: int, job: Reserved, error: BaseException) -> None:
        cause = self._cancelled.get(slot, "")
        ending, outcome = endings.judge(job, self._rules, error, cause)
        if ending != "deferred" and not (self._forked or job.id in serving.cancelled):
            hooks.emit_outcome(ending, outcome, None if cause else error)
        facts = outcome.action, outcome.history, outcome.delay, outcome.failure
        self._end_with(slot, Report(slot, ending, *facts))

    def _next(self) -> Entry | None:
        """The lane's next job. If there is none, the lane is free again."""
        try:
            return self._waiting.popleft()
        except IndexError:
            pass
        with self._lock:
            with suppress(IndexError):
                return self._waiting.popleft()
            self._free += 1
        if not self._board.called[0]:
            self._board.called[0] = 1
            self._channel.send(Idle())
        return None
