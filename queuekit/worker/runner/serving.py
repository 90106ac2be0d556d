"""A runner's life: load the application, run what the supervisor sends, stop."""

import faulthandler
import gc
import inspect
import io
import logging
import os
import sys
import threading
from collections.abc import Callable
from contextvars import Context, copy_context
from functools import partial

from queuekit import application
from queuekit.contracts import Outcome, system
from queuekit.errors import ConfigError, QueueError
from queuekit.execution import announce
from queuekit.jobs import hooks
from queuekit.jobs.exceptions import describe
from queuekit.jobs.handler import handlers
from queuekit.settings.connections import configuration
from queuekit.worker import logs
from queuekit.worker.board import Board
from queuekit.worker.options import Options
from queuekit.worker.protocol import (
    Announce,
    Announced,
    Answered,
    Cancel,
    CancelledJobs,
    Interrupt,
    LoadFailed,
    Ready,
    RunJobs,
    Start,
    Stop,
)
from queuekit.worker.runner import termination
from queuekit.worker.runner.channel import Channel
from queuekit.worker.runner.greenlets import start_real_thread
from queuekit.worker.runner.host import RunnerHost
from queuekit.worker.runner.loop import loop_thread
from queuekit.worker.runner.missed_sentry import file_that_starts_sentry
from queuekit.worker.runner.process_state import ProcessState
from queuekit.worker.runner.run_queue import RunQueue
from queuekit.worker.runner.slow_start import reporting_stack
from queuekit.worker.runner.watchdog import guard_group_slots

log = logging.getLogger("queuekit")


def serve(socket: int, memory: int) -> None:
    faulthandler.enable()
    system.is_runner = True
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A runner that is killed cannot flush its output.
        sys.stdout.reconfigure(line_buffering=True)
    channel = Channel(socket)
    start = next(channel.messages)
    assert isinstance(start, Start)
    options = start.options
    board = Board(memory, options.concurrency)
    os.close(memory)
    state = ProcessState()
    try:
        with reporting_stack(channel):
            ready = _load(options, is_first=start.is_first)
    except QueueError as error:
        channel.send(LoadFailed(str(error).encode(errors="replace").decode()))
        sys.exit(1)
    # The application may have replaced the signal handlers.
    termination.leave_signals_to_supervisor()
    channel.reopen()
    state.note_start()
    gc.freeze()  # Each full collection would otherwise walk through all that has been imported.
    host = RunnerHost(options.connection, ready.rules, channel, options.concurrency)
    host.worker = options.worker_id(os.getppid())
    run_queue = RunQueue(board, channel, host, state, options.concurrency)
    # This comes first, because a listener that is told of a dead runner's job may end this one.
    channel.send(ready)
    listen = partial(_handle_messages, channel, run_queue, host, copy_context())
    threading.Thread(target=listen, name="queuekit", daemon=True).start()
    start_real_thread(guard_group_slots, board)  # It must run also while a greenlet does not yield.
    run_queue.serve()
    for hook in hooks.process_hooks["process_stop"]:
        try:
            _call_hook(hook)
        except Exception:
            log.exception("A process_stop hook raised")


def _load(options: Options, *, is_first: bool) -> Ready:
    celery = application.celery_worker(options.celery)
    warnings: list[str] = []  # These are logged once the application has set up its logging.
    try:
        modules = application.load(options.imports, warnings.append, celery and celery.load)
    finally:
        logs.join_application(options)
        for warning in warnings:
            log.warning("%s", warning)
    if celery:
        celery.start(logs.level(options), is_first=is_first)
    for hook in hooks.process_hooks["process_start"]:
        try:
            _call_hook(hook)
        except Exception as error:
            name = getattr(hook, "__qualname__", hook)
            raise ConfigError(f"The process_start hook {name} raised {describe(error)}") from error
    settings = configuration()
    connection = settings.connection(options.connection)
    connection.check_default_file()
    return Ready(
        {os.fsencode(key): os.fsencode(value) for key, value in settings.export().items()},
        options.rules(connection),
        {name: handler.spec for name, handler in handlers.items()},
        modules,
        file_that_starts_sentry(settings.root),
        celery.runner_jobs if celery else 0,
    )


def _call_hook(hook: Callable[[], object]) -> None:
    if inspect.iscoroutine(result := hook()):
        loop_thread().wait_for(result)


def _handle_messages(
    channel: Channel, run_queue: RunQueue, host: RunnerHost, context: Context
) -> None:
    try:
        for message in channel.messages:
            match message:
                case RunJobs(slot, jobs):
                    run_queue.add(slot, jobs)
                case Answered(answers):
                    host.asking.pass_on(answers)
                case Cancel(id, error):
                    run_queue.cancel(id, error)
                case Interrupt(id, text):
                    host.soft_timeouts.interrupt(id, text)
                case CancelledJobs(ids):
                    host.cancelled = ids
                case Announce(outcome):
                    work = partial(context.copy().run, _announce, outcome, host, channel)
                    threading.Thread(target=work, name="queuekit-announce", daemon=True).start()
                case Stop():
                    run_queue.stop()
    except BaseException:
        log.exception("The runner cannot go on")
        termination.kill_process_group()


def _announce(outcome: Outcome, host: RunnerHost, channel: Channel) -> None:
    try:
        announce(outcome, host)
        host.sentry.wait()
    finally:
        channel.send(Announced(outcome.job.id))
