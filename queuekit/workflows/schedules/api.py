"""`queuekit.schedule` and `queuekit.unschedule`."""

from collections.abc import Coroutine, Mapping
from typing import Any, Unpack

from msgspec.structs import replace

from queuekit.contracts import Envelope
from queuekit.contracts.spec import read_headers
from queuekit.dispatch.call import Call, dispatch_own_job
from queuekit.dispatch.dispatch import Dispatch
from queuekit.dispatch.dispatch_hooks import attach_metadata
from queuekit.errors import InvalidJob
from queuekit.jobs.handler import handlers
from queuekit.jobs.options import ScheduleOptions, UnscheduleOptions, check
from queuekit.workflows.schedules.changes import Define, as_job
from queuekit.workflows.schedules.definition import Definition, Timing


def schedule(id: str, call: Call[Any], /, **options: Unpack[ScheduleOptions]) -> None:
    """Dispatch a call made with `.bind()` at each tick of `cron` or `every`.

    This replaces any schedule with the same id, and joins the caller's transaction.
    """
    _scheduling(id, call, options, blocking=True).send()


def aschedule(
    id: str, call: Call[Any], /, **options: Unpack[ScheduleOptions]
) -> Coroutine[Any, Any, None]:
    """`schedule` without blocking the event loop."""
    return _scheduling(id, call, options, blocking=False).asend()


def unschedule(id: str, /, **options: Unpack[UnscheduleOptions]) -> None:
    """Remove what `schedule` has stored under this id, if anything. It joins a transaction too."""
    _unscheduling(id, options, blocking=True).send()


def aunschedule(id: str, /, **options: Unpack[UnscheduleOptions]) -> Coroutine[Any, Any, None]:
    """`unschedule` without blocking the event loop."""
    return _unscheduling(id, options, blocking=False).asend()


def tidy_id(id: object) -> str:
    if not (isinstance(id, str) and id.isprintable() and 0 < len(id.strip()) <= 255):
        raise InvalidJob(
            f"A schedule's id must be a text of 1 to 255 printable characters, such as "
            f"'digest:42', and not {id!r:.100}."
        )
    return id.strip()


def _scheduling(id: str, call: Call[Any], given: Mapping[str, Any], *, blocking: bool) -> Dispatch:
    label = f"The schedule {(id := _own_id(id))!r}"
    options = check(given, ScheduleOptions, label)
    if not options.keys() & {"cron", "every"}:
        raise InvalidJob(f"{label} needs cron, such as '0 8 * * *', or every, such as 90.")
    _check_call(call, label)
    route, target = call.route, call.route.target
    # The dispatch hooks run now, in the caller, and every tick gets what they have attached.
    attach_metadata([job := Envelope("", target.queue, target.name, call.payload, target.headers)])
    definition = Definition(
        replace(target, headers=job.headers, connection=None),
        Timing(options.get("cron", ""), options.get("timezone", "UTC"), options.get("every", 0)),
        options.get("overlap") == "skip",
        *(call.payload, call.key, call.group),
    )
    way = target.connection, route.transaction, route.after_commit
    return dispatch_own_job(as_job(Define(id, definition)), *way, blocking)


def _unscheduling(id: str, given: Mapping[str, Any], *, blocking: bool) -> Dispatch:
    options = check(given, UnscheduleOptions, "unschedule()")
    way = options.get("connection"), options.get("transaction"), options.get("after_commit", True)
    return dispatch_own_job(as_job(Define(_own_id(id))), *way, blocking)


def _own_id(id: str) -> str:
    if (id := tidy_id(id)) in handlers and handlers[id].spec.is_scheduled:
        raise InvalidJob(
            f"{id} has its schedule in its @job. Change that, pause it with `queuekit schedule "
            "pause`, or choose another id."
        )
    return id


def _check_call(call: Call[Any], label: str) -> None:
    if not isinstance(call, Call):
        raise InvalidJob(
            f"{label} takes one call made with .bind(), such as send.bind(42), and was given "
            f"{type(call).__name__}. To schedule a workflow, schedule a job that dispatches it."
        )
    call.require_complete()
    target, key_and_group = call.route.target, call.route.key_and_group
    has_delay = target.delay != (key_and_group.debounce if key_and_group else 0)
    if has_delay or target.at is not None or read_headers(target.headers).expires_at:
        raise InvalidJob(
            f"{label} decides when its job runs. Remove delay and at from the call, and give "
            "expires as a duration."
        )
