"""What this process knows of its Celery applications, and of their tasks' parameters."""

from contextlib import suppress
from typing import Any, NamedTuple

from queuekit.celery import internals
from queuekit.jobs.decorators import parameters_of
from queuekit.jobs.secrets import marked_names


class Signature(NamedTuple):
    positional: tuple[str, ...] = ()
    secrets: tuple[str, ...] = ()


_known: dict[str, Signature] = {}


def uses_queuekit(app: Any) -> bool:
    conf = app.conf
    return any("queuekit" in str(each).partition("://")[0].lower() for each in _transports(conf))


def _transports(conf: Any) -> list[object]:
    urls = conf.broker_write_url
    return [conf.broker_transport, *(urls if isinstance(urls, list | tuple) else [urls])]


def apps() -> list[Any]:
    """The applications that use queuekit. One that is not configured yet has sent nothing."""
    return [app for app in internals.all_apps() if app.configured and uses_queuekit(app)]


def find_task(name: str) -> Any:
    found = (internals.task_of(app, name) for app in apps())
    return next((task for task in found if task is not None), None)


def signature_of(name: str) -> Signature:
    """A task's parameters. They are unknown without its code, or if a decorator shifts them."""
    if name not in _known and (task := find_task(name)) is not None:
        _known[name] = Signature()
        with suppress(TypeError, ValueError):  # Not every callable has a signature.
            parameters = parameters_of(task.run)
            positional = parameters.positional if parameters.positions_known else ()
            _known[name] = Signature(positional, marked_names(task.run))
    return _known.get(name) or Signature()
