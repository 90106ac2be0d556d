"""Makes a handler of each task of a Celery application."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec
from celery.exceptions import SoftTimeLimitExceeded
from celery.utils.time import rate

from queuekit.celery import internals, recovery, running
from queuekit.celery.requests import Requests
from queuekit.celery.signatures import signature_of
from queuekit.contracts.spec import Headers, JobSpec, Target
from queuekit.errors import ConfigError
from queuekit.jobs.arguments import Corrupt, Uses
from queuekit.jobs.decorators import parameters_of
from queuekit.jobs.handler import Handler, handlers
from queuekit.jobs.key_and_group import KeyAndGroup
from queuekit.jobs.payloads import plain_arguments
from queuekit.lifecycle.notices import NOTICE

_NOTICE_RETRY_SECONDS = 86400.0


class _InMessage:
    """Stands in for `Arguments`. The handler reads the running job's payload by itself."""

    def decode(self, payload: bytes) -> tuple[tuple[()], dict[str, Any]]:
        return (), {}

    def named(self, payload: bytes) -> dict[str, Any]:
        try:
            return plain_arguments(payload)
        except (ValueError, RecursionError, msgspec.DecodeError) as error:
            raise Corrupt(f"Corrupt payload: {error}") from None


class CeleryHandler(Handler):
    soft_timeout_error = SoftTimeLimitExceeded
    arguments: Any = _InMessage()


def register(app: Any, hostname: str | None = None) -> None:
    internals.check(in_worker=True)
    requests = Requests(app, hostname)
    for name, task in app.tasks.items():
        spec = JobSpec(
            Target(name, queue_of(app, name), headers=_headers_of(name)),
            max_attempts=1,
            timeout=task.time_limit or None,
            soft_timeout=task.soft_time_limit or None,
            may_repeat=bool(task.acks_late),
        )
        add(spec, partial(running.run, requests, task), task.run, _limits_of(app, task))
    # A result backend may be down for long, and the task's result stays pending until then.
    target = Target(NOTICE, app.conf.task_default_queue)
    spec = JobSpec(target, max_attempts=None, retry_for=_NOTICE_RETRY_SECONDS, history=False)
    add(spec, partial(recovery.take_notice, requests))


def add(
    spec: JobSpec,
    run: Callable[[], None],
    declared: Callable[..., Any] | None = None,
    limits: Mapping[str, Any] | None = None,
) -> None:
    """`declared` is the function whose parameters the job's arguments are for."""
    name = spec.target.name
    if name in handlers and not isinstance(handlers[name], CeleryHandler):
        raise ConfigError(f"A @job and a Celery task are both named {name!r}. Rename one of them.")
    parameters = parameters_of(declared or run)
    group = KeyAndGroup(name, name, parameters, limits) if limits else None
    handlers[name] = CeleryHandler(run, spec, (), group, (), parameters, Uses())


def queue_of(app: Any, name: str, options: Mapping[str, Any] | None = None) -> str:
    """The queue to which the task goes, as far as that can be told without its arguments."""
    task = app.tasks.get(name)
    given = {"queue": getattr(task, "queue", None), **(options or {})}
    with suppress(Exception):  # A router of the application's may need the arguments.
        route = app.amqp.router.route({k: v for k, v in given.items() if v}, name, (), {}, task)
        return str(route["queue"].name)
    return str(app.conf.task_default_queue)


def _headers_of(name: str) -> str:
    return Headers(secrets=signature_of(name).secrets).encode()


def _limits_of(app: Any, task: Any) -> dict[str, Any]:
    """Celery spreads a rate's starts evenly, so the window is the shortest that is practical."""
    if app.conf.worker_disable_rate_limits or not (per_second := rate(task.rate_limit)):
        return {}
    starts = math.ceil(per_second)
    return {"rate": (starts, starts / per_second)}
