"""All that queuekit uses of Celery and kombu beyond their documented interfaces."""

import sys
from collections.abc import Iterator
from functools import reduce
from importlib import import_module
from types import FrameType
from typing import Any

import celery

from queuekit.errors import ConfigError

OLDEST = (5, 4)
_NAMES = {
    "kombu.transport": "TRANSPORT_ALIASES",
    "celery._state": "_get_active_apps _set_task_join_will_block",
    "celery.app.task": "Task.retry Task.replace",
}
_NAMES_IN_WORKERS = {
    "celery.app.trace": "build_tracer trace_task setup_worker_optimizations TraceInfo.retval",
    "celery.worker.request": "Request._announce_revoked Request._context",
}
_MACHINERY = ("celery.app.trace", "celery.app.builtins", "celery.backends.", "celery.worker.")
_SENDING = ("celery.canvas", "celery.app.amqp")


def check(*, in_worker: bool = False) -> None:
    """Raise unless this release of Celery has the names that this file uses."""
    missing = [
        f"{module}.{name}"
        for module, names in (_NAMES_IN_WORKERS if in_worker else _NAMES).items()
        for name in names.split()
        if not _exists(module, name)
    ]
    if missing or celery.version_info[:2] < OLDEST:
        reason = f"it has no {missing[0]}" if missing else "it is older than 5.4"
        raise ConfigError(
            f"queuekit cannot run under Celery {celery.__version__}, because {reason}. Use a "
            "release that docs/support.md lists, or upgrade queuekit."
        )


def _exists(module: str, name: str) -> bool:
    try:
        reduce(getattr, name.split("."), import_module(module))
    except (ImportError, AttributeError):
        return False
    return True


def add_transport(scheme: str, path: str) -> None:
    import_module("kombu.transport").TRANSPORT_ALIASES[scheme] = path


def all_apps() -> list[Any]:
    """A transport is not told its application, and `current_app` differs from thread to thread."""
    return list(celery._state._get_active_apps())


def task_of(app: Any, name: str) -> Any:
    """Reading `app.tasks` would finalize the application, which a producer need not do."""
    return app._tasks.get(name)


def prepare_to_run(app: Any, hostname: str) -> None:
    """Do for a runner what Celery does for a process of its prefork pool."""
    trace = import_module("celery.app.trace")
    trace.setup_worker_optimizations(app, hostname)
    celery._state._set_task_join_will_block(True)
    for name, task in app.tasks.items():  # Sentry replaces `build_tracer`, so it is looked up here.
        task.__trace__ = trace.build_tracer(name, task, app.loader, hostname, app=app)


def trace(request: Any, embed: Any) -> BaseException | None:
    """Run a task with all of Celery's hooks, and return what it has raised, even `Retry`.

    If Celery itself has failed, as when its result backend is down, that error is raised.
    """
    context = request.request_dict
    context.update(embed or (), is_eager=False)
    value, info, seconds, text = sys.modules["celery.app.trace"].trace_task(
        request.task, request.id, request.args, request.kwargs, context, app=request.app
    )
    if info is None:
        request.on_success((0, text, seconds))
        return None
    error: BaseException = info.retval
    if info.state == "FAILURE" and value.internal:
        raise error
    # Releases differ in whether a final rejection is stored as a failure, so the caller does that.
    if info.state != "REJECTED" or getattr(error, "requeue", False):
        request.on_success((1, value, seconds))
    return error


def context_of(request: Any) -> Any:
    return request._context


def announce_revoked(request: Any, *, expired: bool, terminated: bool) -> None:
    reason = "expired" if expired else "terminated" if terminated else "revoked"
    request._announce_revoked(reason, terminated, None, expired)


def is_own_publish() -> bool:
    """Whether Celery itself is sending this message: a retry, a replacement, a link, or the next
    part of a chain or a chord. Otherwise a task's code, or one of its hooks, has asked for it.
    """
    called: FrameType | None = None
    for frame in _callers():
        module, function = frame.f_globals.get("__name__", ""), frame.f_code.co_name
        if module == "celery.app.task" and function in ("retry", "replace"):
            return True
        if module.startswith(_MACHINERY) and called and "chord_unlock" not in function:
            if function == "apply_chord":  # This is a part of the caller's own `chord(...)()`.
                continue
            is_sending = called.f_globals.get("__name__") in _SENDING
            return is_sending and called.f_code.co_name != "__call__"
        called = frame
    return False


def _callers() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(2)
    while frame:
        yield frame
        frame = frame.f_back


def reopen_chord(backend: Any, context: Any) -> bool:
    """Prepare to tell a chord of a member that a dead worker may have told it of already.

    Returns False if this result backend might then count the member twice.
    """
    if not hasattr(backend, "_chord_zset"):
        return not getattr(backend, "implements_incr", False)
    if hasattr(backend, "_chord_part_return_script"):
        # From 5.7 on, Redis ignores a repeat. The dead worker may still hold the callback's claim.
        if backend.client.get(claim := backend.get_key_for_group(context.group, ".c")) != b"done":
            backend.client.delete(claim)
        return True
    if backend._chord_zset:
        members = backend.get_key_for_group(context.group, ".j")
        place = "+inf" if context.group_index is None else context.group_index
        for entry in backend.client.zrangebyscore(members, place, place):
            if backend.decode(entry)[1] == context.id:
                backend.client.zrem(members, entry)
    return bool(backend._chord_zset)
