"""`queuekit.emit`."""

import time
from collections.abc import Coroutine, Mapping
from typing import Any, Unpack

from queuekit.dispatch.call import dispatch_own_job
from queuekit.dispatch.dispatch import Dispatch
from queuekit.errors import InvalidJob
from queuekit.jobs.options import EmitOptions, check, step_name
from queuekit.jobs.returned import Returned
from queuekit.jobs.secrets import marked_in_value
from queuekit.lifecycle.durable.events import Emitted
from queuekit.lifecycle.durable.saved import Saved
from queuekit.lifecycle.results import Value

EVENT_VALUES = Returned(Any)
_KEPT_FOR = 7 * 86400.0


def emit(name: str, value: Any = None, /, **options: Unpack[EmitOptions]) -> None:
    """Wake the jobs that wait for this event, and those that come to wait for it within `keep`.

    The first value of a name wins. Like a dispatch, this joins the caller's transaction.
    """
    _emitting(name, value, options, blocking=True).send()


def aemit(
    name: str, value: Any = None, /, **options: Unpack[EmitOptions]
) -> Coroutine[Any, Any, None]:
    """`emit` without blocking the event loop."""
    return _emitting(name, value, options, blocking=False).asend()


def _emitting(name: str, value: Any, given: Mapping[str, Any], *, blocking: bool) -> Dispatch:
    try:
        name = step_name(name, "emit()")
    except ValueError as rule:
        raise InvalidJob(str(rule)) from None
    options = check(given, EmitOptions, "emit()")
    encoded = Value(*EVENT_VALUES.encode(value))
    if not encoded.json:
        reason = encoded.note.partition(": ")[2]
        raise InvalidJob(f"The value of the event {name!r} cannot be stored: {reason}.")
    event = Saved("event", name, time.time(), encoded, marked_in_value(type(value), {}))
    job = Emitted(event, options.get("keep", _KEPT_FOR)).as_job()
    way = options.get("connection"), options.get("transaction"), options.get("after_commit", True)
    return dispatch_own_job(job, *way, blocking)
