"""The one function that runs a job.

Its steps are coroutines, so that the same code serves both kinds of handler. For a sync handler
they never suspend, and `finish` runs them to their end without an event loop.
"""

from collections.abc import Awaitable, Callable, Coroutine, Sequence
from functools import partial
from sys import modules
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any, Protocol, TypeVar

from queuekit.contracts import Outcome, Reserved
from queuekit.contracts.spec import read_headers
from queuekit.errors import Fail, suggestion
from queuekit.execution import headers, reporting, sentry
from queuekit.execution.middleware import call_through
from queuekit.execution.run_result import SUCCEEDED, RunResult, after_exception, ending_of
from queuekit.jobs import exceptions, tracing
from queuekit.jobs.arguments import Corrupt, Mismatch
from queuekit.jobs.handler import Handler, handlers
from queuekit.jobs.hooks import listeners, middlewares
from queuekit.jobs.running import Host, Run, Scope, running
from queuekit.jobs.secrets import log_exception
from queuekit.lifecycle.results import Value

T = TypeVar("T")


class Observer(Protocol):
    """Follows one run for a framework, such as Django's Tasks, and cannot change its result.

    The framework logs a final failure itself.
    """

    async def started(self) -> None: ...

    async def ended(self, result: RunResult) -> None:
        """After a timeout or a crash, this is called without `started`, in another runner."""


observers: dict[str, Callable[[Run], Observer]] = {}
"""By the name of the job that they follow."""

guards: list[Scope] = []
"""Each is entered around the application's code, and cleans up what that code has left behind.

A guard that raises `Fail` as it exits fails a job that had succeeded.
"""

_find_handler, _set_running = handlers.get, running.set  # Looked up once, and not for each job.
_UNFINISHED = (CoroutineType, GeneratorType, AsyncGeneratorType)
_LOST_VALUE = Value(b"", "the run that completed it was lost, together with its value")
_STOP_ITERATION_ERROR = ("coroutine raised StopIteration",)
"""Python replaces a handler's `StopIteration` by this error as it passes through this module."""


def execute(job: Reserved, host: Host) -> Any:
    """Run a job, tell whoever listens, and return its `RunResult`.

    Call this in a context that the job has to itself. If `is_async(job)`, call it on an event
    loop, and await what it returns.
    """
    handler = _find_handler(job.name)
    run = Run(job, host, handler is not None and handler.is_async)
    _set_running(run)
    try:
        if (
            handler is None
            or (middlewares or listeners or guards or observers or host.scopes)
            or handler.middleware
            or ((job.headers or handler.has_time_limits) and headers.need_attention(job, handler))
            or (handler.key_and_group and _requeue_if_needed(run, handler))
            or "sentry_sdk" in modules
            or ("opentelemetry.trace" in modules and tracing.tracer())
        ):
            rest = _Execution(run).in_scopes()
        else:
            # With nothing around the handler, call it directly. The steps of `_Execution` would be
            # the main cost of a short job.
            args, kwargs = handler.arguments.decode(job.payload)
            value = handler.function(*args, **kwargs) if kwargs else handler.function(*args)
            if value is None and not (
                run.is_async or handler.spec.keep_result or guards or run.unwinding
            ):
                return SUCCEEDED
            rest = _end_with_value(run, handler, value)
    except BaseException as error:
        rest = _Execution(run, _failure(run, error)).in_scopes()
    return rest if run.is_async else finish(rest)


def announce(outcome: Outcome, host: Host) -> None:
    """Tell whoever listens about a job that timed out or crashed, and took its runner with it."""
    run = Run(outcome.job, host)
    running.set(run)
    finish(
        _Execution(run, RunResult(ending_of(outcome), outcome=outcome, stopped=True)).in_scopes()
    )


def finish(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that never suspends."""
    try:
        coroutine.send(None)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]
    raise AssertionError("Something waited for an event loop where there is none.")


def is_async(job: Reserved) -> bool:
    return job.name in handlers and handlers[job.name].is_async


def may_time_out_softly(job: Reserved) -> bool:
    own = handlers[job.name].spec.soft_timeout
    return bool(own or (job.headers and read_headers(job.headers).soft_timeout))


class _Execution:
    """The steps of a run, from the outside in. Given a result, it only reports that result."""

    def __init__(self, run: Run, result: RunResult | None = None) -> None:
        self._run = run
        self._result = result
        self._observer: Observer | None = None

    async def in_scopes(self) -> RunResult:
        run = self._run
        scopes = [sentry.own_scope, *run.host.scopes] if sentry.is_on() else run.host.scopes
        try:
            await _inside(scopes, run, self._attempt_and_report)
        except BaseException as error:
            if run.host.lets_through(error):
                raise
            # A scope failed before the handler ran, as by a timeout while a connection was checked.
            if self._result is None:
                self._result = after_exception(run, error)
                await self._report(self._result)
            else:
                log_exception(run.job, "The work that follows the job was cut short")
        assert self._result
        return self._result

    async def _attempt_and_report(self) -> None:
        if self._result is None:
            try:
                self._result = await self._attempt()
            except BaseException as error:
                self._result = _failure(self._run, error)
        await self._report(self._result)

    async def _attempt(self) -> RunResult:
        run, job = self._run, self._run.job
        if (handler := handlers.get(job.name)) is None:
            raise _without_handler(job)
        if headers.has_expired(job, handler, run.host.now()):
            return RunResult("expired")
        if handler.key_and_group and (requeued := _requeue_if_needed(run, handler)):
            return requeued
        args, kwargs = handler.arguments.decode(job.payload)

        async def call_handler() -> Any:
            with run.host.calling(job, run.is_async):
                value = handler.function(*args, **kwargs)
                if run.is_async:
                    value = await value
                return value if value is None else await _completed(run, value)

        async def start() -> Any:
            if listeners:
                reporting.emit("started", run)
            if job.name in observers:
                self._observer = observers[job.name](run)
                await self._observer.started()
            entered = len(guards)
            value = await call_through([*middlewares, *handler.middleware], run, call_handler)
            if len(guards) > entered:
                await _apply_late(guards[entered:], run)
            return value

        if not tracing.tracer():
            return _success(run, handler, await _inside(guards, run, start))
        with tracing.processing(run):
            return _success(run, handler, await _inside(guards, run, start))

    async def _report(self, result: RunResult) -> None:
        """Report the result to logging, Sentry and the listeners. No error here changes it."""
        run, ending, is_observed = self._run, result.ending, self._run.job.name in observers
        if ending != "succeeded":
            if ending in ("expired", "requeued", "deferred") or run.host.is_cancelled(run.job):
                return
            if ending == "failed" and (run.owns_process or is_observed):
                reporting.report_failure(run, result, logged_by_framework=is_observed)
        if is_observed or ending in listeners:
            await _inside(guards, run, partial(self._tell_listeners, result))

    async def _tell_listeners(self, result: RunResult) -> None:
        run = self._run
        try:
            if run.job.name in observers:
                await (self._observer or observers[run.job.name](run)).ended(result)
        finally:
            reporting.emit_ending(run, result)


def _inside(scopes: Sequence[Scope], run: Run, work: Callable[[], Awaitable[T]]) -> Awaitable[T]:
    return _enter(scopes, run, work) if scopes else work()


async def _enter(scopes: Sequence[Scope], run: Run, work: Callable[[], Awaitable[T]]) -> T:
    async with scopes[0](run):
        return await _inside(scopes[1:], run, work)


async def _apply_late(added: Sequence[Scope], run: Run) -> None:
    """Run guards that were added during the job, so that they clean up after it.

    That happens when the job is the first to import a framework.
    """
    for guard in added:
        async with guard(run):
            pass


async def _end_with_value(run: Run, handler: Handler, value: Any) -> RunResult:
    """Finish a run whose handler was called directly, and returned `value`."""
    try:
        if run.is_async:
            value = await value
        if value is not None:
            value = await _completed(run, value)
        if guards:
            await _apply_late(guards, run)
        return _success(run, handler, value)
    except BaseException as error:
        return await _Execution(run, _failure(run, error)).in_scopes()


def _requeue_if_needed(run: Run, handler: Handler) -> RunResult | None:
    """Return a result that sends the job back, if it lacks the key or group that it needs."""
    missing = handler.missing_key_and_group(run.job) if run.host.has_store else None
    return RunResult("requeued", key_and_group=missing) if missing else None


async def _completed(run: Run, value: Any) -> Any:
    """Run a coroutine that the handler returned, and fail the job if it returned a generator.

    A decorator can hide that a function is async or yields, and then its call has run nothing.
    """
    while isinstance(value, _UNFINISHED):
        if isinstance(value, CoroutineType):
            value = await value if run.is_async else run.host.wait_for(value)
        elif value.__name__ == "<genexpr>":
            break
        else:
            raise Fail(f"{value.__name__} yields, so its call ran nothing. Remove yield.")
    return value


def _success(run: Run, handler: Handler, value: Any) -> RunResult:
    """A handler that has swallowed an `Unwind` and returned ends as if it had let it pass."""
    if run.unwinding:
        if outcome := run.unwinding():
            return RunResult("waiting" if outcome.wait else "released", outcome=outcome)
        if not handler.returned.may_be_none:
            return RunResult("succeeded", None, _LOST_VALUE)
        value = None
    place = read_headers(run.job.headers).place
    is_passed_on = place is not None and place.gives_value
    if handler.spec.keep_result or is_passed_on:
        return RunResult("succeeded", value, Value(*handler.returned.encode(value, is_passed_on)))
    return SUCCEEDED if value is None else RunResult("succeeded", value)


def _failure(run: Run, error: BaseException) -> RunResult:
    """Return the result of a run that raised, or raise the error if the host passes it on."""
    if run.host.lets_through(error):
        raise error
    if run.unwinding and exceptions.only_unwinds(error) and not run.host.why_stopped(run.job):
        return _success(run, handlers[run.job.name], None)
    if isinstance(error.__cause__, StopIteration) and error.args == _STOP_ITERATION_ERROR:
        error = error.__cause__
    return after_exception(run, error)


def _without_handler(job: Reserved) -> Exception:
    if not job.name:
        return Corrupt("Corrupt payload: the stored job has no name")
    if read_headers(job.headers).task_id:
        return Mismatch(f"This worker has no task named {job.name}. Does --celery name its app?")
    return Mismatch(f"This worker has no job named {job.name}.{suggestion(job.name, handlers)}")
