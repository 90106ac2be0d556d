"""Runs jobs in the order received, up to `concurrency` at once.

A permit is the right to run one job. It goes from job to job, on a thread for a sync handler and as
a task for an async one, until none is waiting.
"""

import os
import queue
import threading
from collections import deque
from contextlib import suppress
from contextvars import copy_context
from importlib import import_module
from time import monotonic
from typing import TYPE_CHECKING

from queuekit.contracts import Reserved
from queuekit.execution import RunResult, execute, sentry
from queuekit.execution.run_result import SUCCEEDED
from queuekit.jobs.handler import handlers
from queuekit.worker.board import DONE, LARGEST_VALUE, REPORTED, RETURNED, RUNNING, SKIPPED, Board
from queuekit.worker.protocol import (
    Expired,
    Idle,
    Message,
    NeedsReplacing,
    Report,
    Requeued,
    Returned,
)
from queuekit.worker.runner.channel import Channel
from queuekit.worker.runner.host import RunnerHost
from queuekit.worker.runner.loop import loop_thread
from queuekit.worker.runner.process_state import ProcessState
from queuekit.worker.runner.soft_timeouts import Interruptible

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop, Task

Entry = tuple[int, Reserved]
"""A slot on the board, and its job."""


class RunQueue:
    def __init__(
        self,
        board: Board,
        channel: Channel,
        host: RunnerHost,
        state: ProcessState,
        concurrency: int,
    ) -> None:
        self._board = board
        self._channel = channel
        self._host = host
        self._state = state
        self._context = copy_context()
        self._async = {name for name, handler in handlers.items() if handler.is_async}
        self._loop: AbstractEventLoop = loop_thread().loop if self._async else None  # type: ignore[assignment]
        self._task: type[Task[None]] = import_module("asyncio").Task if self._async else None  # type: ignore[assignment]
        self._lock = threading.Lock()
        self._waiting: deque[Entry] = deque()
        self._free = concurrency
        self._for_threads: queue.SimpleQueue[Entry | None] = queue.SimpleQueue()
        self._spare_threads = iter(range(concurrency - 1))
        self._tasks: dict[int, tuple[Reserved, Task[None]]] = {}
        self._needs_replacing = False

    def add(self, first_slot: int, jobs: list[Reserved]) -> None:
        with self._lock, suppress(IndexError):
            self._waiting.extend(enumerate(jobs, first_slot))
            while self._free:
                self._start(self._waiting.popleft())
                self._free -= 1

    def serve(self) -> None:
        """Run sync jobs on this thread until `stop`."""
        while entry := self._for_threads.get():
            self._run_on_thread(entry)
        self._for_threads.put(None)

    def stop(self) -> None:
        self._for_threads.put(None)

    def cancel(self, id: str, error: str) -> None:
        """Cancel the task of a running async job. A sync job is stopped by killing its runner."""

        def cancel_task() -> None:
            for slot, (job, task) in self._tasks.items():
                if job.id == id and self._board.states[slot] == RUNNING:
                    self._host.stopped[job.id, job.token] = error
                    task.cancel()

        self._loop.call_soon_threadsafe(cancel_task)

    def _start(self, entry: Entry) -> None:
        if entry[1].name in self._async:
            self._loop.call_soon_threadsafe(self._start_task, entry)
            return
        self._for_threads.put(entry)
        if next(self._spare_threads, None) is not None:
            threading.Thread(target=self.serve, name="queuekit-job", daemon=True).start()

    def _run_on_thread(self, entry: Entry | None) -> None:
        host, new_context, take = self._host, self._context.copy, self._waiting.popleft
        while entry:
            slot, job = entry
            if job.name in self._async:
                return self._start(entry)
            if self._begin(slot, job) and self._end(
                slot, job, new_context().run(execute, job, host)
            ):
                host.sentry.wait()
            try:
                entry = take()
            except IndexError:
                entry = self._next()
        return None

    def _start_task(self, entry: Entry) -> None:
        # The loop's task factory is not used, because an eager one would start the job before it is
        # in `_tasks`.
        context = self._context.copy()
        task = self._task(self._run_as_task(*entry), loop=self._loop, name="job", context=context)
        self._tasks[entry[0]] = entry[1], task

    async def _run_as_task(self, slot: int, job: Reserved) -> None:
        if self._begin(slot, job):
            run = execute(job, self._host)
            # Headers may set a soft timeout.
            may_time_out = job.headers or handlers[job.name].spec.soft_timeout
            told_sentry = self._end(slot, job, await (Interruptible(run) if may_time_out else run))
        else:
            told_sentry = False
        del self._tasks[slot]
        if self._host.stopped:
            self._host.stopped.pop((job.id, job.token), None)
        # Wait for Sentry on a new thread. The loop must not block, and a handler may have filled
        # its executor.
        if told_sentry:
            threading.Thread(target=self._continue_after_sentry, daemon=True).start()
        elif entry := self._next():
            (self._start_task if entry[1].name in self._async else self._start)(entry)

    def _continue_after_sentry(self) -> None:
        self._host.sentry.wait()
        if entry := self._next():
            self._start(entry)

    def _begin(self, slot: int, job: Reserved) -> bool:
        """Mark a job as running, and return whether to run it.

        It is skipped if it has been revoked, or if it is too late to start within its rate.
        """
        board = self._board
        board.since[slot] = now = monotonic()
        # The state is written before the flag is read. So if the supervisor sets the flag and then
        # finds the job unstarted, the job is sure to be skipped.
        board.states[slot] = RUNNING
        if board.revoked[slot] or self._needs_replacing or (job.start_by and job.start_by < now):
            board.states[slot] = SKIPPED
            return False
        return True

    def _end(self, slot: int, job: Reserved, result: RunResult) -> bool:
        """Mark a job as ended, and return whether its failure was given to Sentry.

        The caller waits for Sentry only afterwards, so the wait does not count towards the timeout.
        """
        if self._host.forked:  # A child has left the handler, and must not pass for the runner.
            os._exit(0)
        board = self._board
        board.took[slot] = took = monotonic() - board.since[slot]
        if self._state.may_have_changed(took):
            self._restore_process()
        if result is SUCCEEDED or (result.ending == "succeeded" and not result.kept):
            board.states[slot] = DONE
            return False
        if (kept := result.kept) and not kept.note and len(kept.json) <= LARGEST_VALUE:
            board.write_value(slot, job.id, kept.json)
            board.states[slot] = RETURNED
            return False
        board.states[slot] = REPORTED
        self._channel.send(_message(slot, result))
        return result.reported is not None and sentry.is_on()

    def _restore_process(self) -> None:
        problem = self._state.restore(is_alone=lambda: self._board.running() == 1)
        if problem and not self._needs_replacing:
            self._needs_replacing = True
            self._channel.send(NeedsReplacing(problem))

    def _next(self) -> Entry | None:
        """Return the next job for this permit.

        If there is none, free the permit and send `Idle`.
        """
        try:
            return self._waiting.popleft()
        except IndexError:
            pass
        with self._lock:
            with suppress(IndexError):
                return self._waiting.popleft()
            self._free += 1
        if not self._board.idle_sent[0]:
            self._board.idle_sent[0] = 1
            self._channel.send(Idle())
        return None


def _message(slot: int, result: RunResult) -> Message:
    """Return the message for a result that does not fit on the board."""
    if result.ending == "succeeded":
        assert result.kept
        return Returned(slot, result.kept)
    if result.ending == "expired":
        return Expired(slot)
    if result.ending == "requeued":  # It came without its unique key or group, and has not run.
        assert result.key_and_group
        return Requeued(slot, *result.key_and_group)
    outcome = result.outcome
    assert outcome
    facts = outcome.action, outcome.attempts, outcome.delay, outcome.failure, outcome.wait
    return Report(slot, result.ending, *facts)
