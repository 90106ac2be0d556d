"""OpenTelemetry spans from dispatch to handler, for an application that has a tracer provider.

Nothing here imports OpenTelemetry before the application has.
"""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from msgspec.structs import replace

from queuekit.contracts import Envelope, Reserved
from queuekit.contracts.spec import read_headers
from queuekit.jobs import exceptions
from queuekit.jobs.current_job import RunningJob
from queuekit.jobs.running import Run
from queuekit.jobs.secrets import Secrets

_PROVIDER_IN_ENVIRONMENT = "OTEL_PYTHON_TRACER_PROVIDER" in os.environ


def tracer() -> Any:
    """Return the tracer, or None until the application sets a provider, as it may at any time."""
    if (trace := sys.modules.get("opentelemetry.trace")) is None:
        return None
    # The public way to ask searches the environment, which takes as long as a whole empty job.
    if getattr(trace, "_TRACER_PROVIDER", "unknown") is None and not _PROVIDER_IN_ENVIRONMENT:
        return None
    try:
        return _tracer_of(trace.get_tracer_provider())
    except AttributeError:  # Another thread is still importing it.
        return None


@lru_cache(maxsize=1)
def _tracer_of(provider: Any) -> Any:
    from opentelemetry.trace import NoOpTracerProvider, ProxyTracerProvider

    unset = isinstance(provider, NoOpTracerProvider | ProxyTracerProvider)
    return None if unset else provider.get_tracer("queuekit")


def start_sending(jobs: Sequence[Envelope]) -> Any:
    """Start one span for all the jobs, and put its context in their headers."""
    from opentelemetry.trace import SpanKind, set_span_in_context

    queues, names = {job.queue for job in jobs}, {job.name for job in jobs}
    attributes = _attributes("send", _only(queues), _only(names))
    if len(jobs) == 1:
        attributes |= _of_one(jobs[0])
    else:
        attributes["messaging.batch.message_count"] = len(jobs)
    title = f"send {_only(queues)}".strip()
    span = tracer().start_span(title, kind=SpanKind.PRODUCER, attributes=attributes)
    stamp(jobs, set_span_in_context(span))
    return span


def stamp(jobs: Sequence[Envelope], context: Any = None) -> None:
    """Put the trace context in the jobs' headers."""
    from opentelemetry.propagate import inject

    fields: dict[str, str] = {}
    inject(fields, context)
    stamped = {
        text: replace(read_headers(text), trace=fields).encode()
        for text in {job.headers for job in jobs}
    }
    for job in jobs:
        job.headers = stamped[job.headers]


@contextmanager
def inside(span: Any, job: Reserved | None = None) -> Iterator[None]:
    """Make a span the current one for this block, record any error, and then end it."""
    from opentelemetry.trace import use_span

    with use_span(span, end_on_exit=True, record_exception=False, set_status_on_exception=False):
        try:
            yield
        except BaseException as error:
            if exceptions.releases(error):
                span.set_attribute("messaging.queuekit.job.released", True)
            elif span.is_recording() and not exceptions.only_unwinds(error):
                _record(span, error, job)
            raise


@contextmanager
def processing(run: Run) -> Iterator[None]:
    """The span of one attempt, for a process that has a tracer."""
    from opentelemetry.context import attach, detach
    from opentelemetry.propagate import extract
    from opentelemetry.trace import Link, SpanKind, get_current_span

    job = run.job
    context = extract(read_headers(job.headers).trace)
    origin = get_current_span(context).get_span_context()
    attributes = _attributes("process", job.queue, job.name) | _of_one(job)
    attributes["messaging.queuekit.job.attempt"] = RunningJob(run).attempt
    links = [Link(origin)] if origin.is_valid else []
    title = f"process {job.queue}"
    span = tracer().start_span(title, context, SpanKind.CONSUMER, attributes, links)
    token = attach(context)  # This gives the handler the producer's baggage.
    try:
        with inside(span, job):
            yield
    finally:
        detach(token)


def _record(span: Any, error: BaseException, job: Reserved | None) -> None:
    """As `record_exception`, without the secret arguments that an error may quote."""
    from opentelemetry.trace import StatusCode

    kind = f"{type(error).__module__}.{type(error).__qualname__}".removeprefix("builtins.")
    span.set_attribute("error.type", kind)
    # On the sync connection this may be a handler's error, whose text could quote a secret.
    if job is None:
        span.set_status(StatusCode.ERROR)
        return
    scrub = Secrets(job).scrub
    message = scrub(exceptions.describe(error))
    span.set_status(StatusCode.ERROR, message)
    details = {
        "exception.type": kind,
        "exception.message": message.removeprefix(f"{kind}: "),
        "exception.stacktrace": scrub(exceptions.format_traceback(error)),
    }
    span.add_event("exception", details)


def _attributes(operation: str, queue: str, name: str) -> dict[str, Any]:
    attributes = {
        "messaging.system": "queuekit",
        "messaging.operation.name": operation,
        "messaging.operation.type": operation,
        "messaging.destination.name": queue,
        "messaging.queuekit.job.name": name,
    }
    return {key: value for key, value in attributes.items() if value}


def _of_one(job: Envelope | Reserved) -> dict[str, Any]:
    return {"messaging.message.id": job.id, "messaging.message.body.size": len(job.payload)}


def _only(values: set[str]) -> str:
    return next(iter(values)) if len(values) == 1 else ""
