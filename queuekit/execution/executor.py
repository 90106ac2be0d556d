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
from queuekit.execution.results import SUCCEEDED, Result, after_exception, ending_of
from queuekit.jobs import tracing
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

    async def ended(self, result: Result) -> None:
        """After a timeout or a crash, this is called without `started`, in another runner."""


observers: dict[str, Callable[[Run], Observer]] = {}
"""By the name of the job that they follow."""

guards: list[Scope] = []
"""Each is entered around the application's code, and cleans up what that code has left behind.

A guard that raises `Fail` as it exits fails a job that had succeeded.
"""

_find_handler, _set_running = handlers.get, running.set  # Looked up once, and not for each job.
_UNFINISHED = (CoroutineType, GeneratorType, AsyncGeneratorType)
_LEFT_A_COROUTINE = ("coroutine raised StopIteration",)
"""Python replaces a handler's `StopIteration` by this error as it passes through this module."""


def execute(job: Reserved, host: Host) -> Any:
    """Run a job, tell whoever listens, and return its `Result`.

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
            or (handler.key_and_group and _unplaced(run, handler))
            or "sentry_sdk" in modules
            or ("opentelemetry.trace" in modules and tracing.tracer())
        ):
            rest = _Execution(run).in_scopes()
        else:  # A bare job skips those steps, which would be a short one's main cost.
            args, kwargs = handler.arguments.decode(job.payload)
            value = handler.function(*args, **kwargs) if kwargs else handler.function(*args)
            if value is None and not (run.is_async or handler.spec.keep_result or guards):
                return SUCCEEDED
            rest = _end_with_value(run, handler, value)
    except BaseException as error:
        rest = _Execution(run, _failure(run, error)).in_scopes()
    return rest if run.is_async else finish(rest)


def announce(outcome: Outcome, host: Host) -> None:
    """Tell whoever listens about a job that timed out or crashed, and took its runner with it."""
    run = Run(outcome.job, host)
    running.set(run)
    finish(_Execution(run, Result(ending_of(outcome), outcome=outcome, stopped=True)).in_scopes())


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
    """The steps of a run, from the outside in. Given a result, it only tells of that."""

    def __init__(self, run: Run, result: Result | None = None) -> None:
        self._run = run
        self._result = result
        self._observer: Observer | None = None

    async def in_scopes(self) -> Result:
        run = self._run
        scopes = [sentry.own_scope, *run.host.scopes] if sentry.is_on() else run.host.scopes
        try:
            await _inside(scopes, run, self._attempt_and_tell)
        except BaseException as error:
            if run.host.lets_through(error):
                raise
            if self._result is None:  # Its time ran out, say, while a connection was checked.
                self._result = after_exception(run, error)
                await self._tell(self._result)
            else:
                log_exception(run.job, "The work that follows the job was cut short")
        assert self._result
        return self._result

    async def _attempt_and_tell(self) -> None:
        if self._result is None:
            try:
                self._result = await self._attempt()
            except BaseException as error:
                self._result = _failure(self._run, error)
        await self._tell(self._result)

    async def _attempt(self) -> Result:
        run, job = self._run, self._run.job
        if (handler := handlers.get(job.name)) is None:
            raise _without_handler(job)
        if headers.has_expired(job, handler, run.host.now()):
            return Result("expired")
        if handler.key_and_group and (unplaced := _unplaced(run, handler)):
            return unplaced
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

    async def _tell(self, result: Result) -> None:
        """Nothing that goes wrong here changes the result."""
        run, ending, is_observed = self._run, result.ending, self._run.job.name in observers
        if ending != "succeeded":
            if ending in ("expired", "unplaced", "deferred") or run.host.is_cancelled(run.job):
                return
            if ending == "failed" and (run.owns_process or is_observed):
                reporting.report_failure(run, result, logged_by_framework=is_observed)
        if is_observed or ending in listeners:
            await _inside(guards, run, partial(self._tell_listeners, result))

    async def _tell_listeners(self, result: Result) -> None:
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
    """These guards came with a framework that the job itself was the first to import."""
    for guard in added:
        async with guard(run):
            pass


async def _end_with_value(run: Run, handler: Handler, value: Any) -> Result:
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


def _unplaced(run: Run, handler: Handler) -> Result | None:
    place = handler.missing_key_and_group(run.job) if run.host.has_store else None
    return Result("unplaced", place=place) if place else None


async def _completed(run: Run, value: Any) -> Any:
    """A decorator can hide that a function is async or yields, so that its call has not run it."""
    while isinstance(value, _UNFINISHED):
        if isinstance(value, CoroutineType):
            value = await value if run.is_async else run.host.wait_for(value)
        elif value.__name__ == "<genexpr>":
            break
        else:
            raise Fail(f"{value.__name__} yields, so its call ran nothing. Remove yield.")
    return value


def _success(run: Run, handler: Handler, value: Any) -> Result:
    place = read_headers(run.job.headers).place
    is_passed_on = place is not None and place.gives_value
    if handler.spec.keep_result or is_passed_on:
        return Result("succeeded", value, Value(*handler.returned.encode(value, is_passed_on)))
    return SUCCEEDED if value is None else Result("succeeded", value)


def _failure(run: Run, error: BaseException) -> Result:
    if run.host.lets_through(error):
        raise error
    if isinstance(error.__cause__, StopIteration) and error.args == _LEFT_A_COROUTINE:
        error = error.__cause__
    return after_exception(run, error)


def _without_handler(job: Reserved) -> Exception:
    if not job.name:
        return Corrupt("Corrupt payload: the stored job has no name")
    return Mismatch(f"This worker has no job named {job.name}.{suggestion(job.name, handlers)}")
