"""`app.control`: `revoke` and `ping` go to the store, and every other command raises."""

from typing import Any

from celery import states
from celery.app.control import Control
from celery.backends.base import DisabledBackend

from queuekit.celery.errors import NotSupported
from queuekit.celery.signatures import uses_queuekit
from queuekit.dispatch.handle import store_of
from queuekit.jobs.running import current_connection
from queuekit.lifecycle import revoking
from queuekit.lifecycle.notices import NOTICE
from queuekit.lifecycle.settler import Settler
from queuekit.liveness.heartbeats import live_workers
from queuekit.transactions.patching import Patches

_INSTEAD = {
    "shutdown": "Send the worker SIGTERM.",
    "pool_restart": "Run `queuekit restart`.",
    "add_consumer": "Run `queuekit resume`, or start a worker with --queue.",
    "cancel_consumer": "Run `queuekit pause`.",
    "rate_limit": "Set the task's rate_limit, and run `queuekit restart`.",
    "time_limit": "Set the task's time_limit, and run `queuekit restart`.",
    "revoke_by_stamped_headers": "Revoke the tasks by their ids.",
}


def take_over_commands() -> None:
    patches = Patches()

    @patches.wraps(Control, "broadcast")
    def broadcast(self: Any, command: str, arguments: Any = None, *args: Any, **kwargs: Any) -> Any:
        if not uses_queuekit(self.app):
            return broadcast(self, command, arguments, *args, **kwargs)
        if command == "ping":
            return _ping(kwargs.get("destination"))
        if command != "revoke":
            remedy = _INSTEAD.get(command, "Use queuekit.stats() or queuekit.search().")
            raise NotSupported(f"queuekit has no remote control, so {command!r} fails. {remedy}")
        given = arguments["task_id"]
        ids = [str(id) for id in (given if isinstance(given, list | tuple | set) else [given])]
        _revoke(self.app, ids, terminate=bool(arguments.get("terminate")))
        return [{"queuekit": {"ok": f"tasks {ids} revoked"}}] if kwargs.get("reply") else None

    patches.apply()


def _ping(destination: list[str] | None) -> list[dict[str, Any]]:
    """Answer for each machine that has a live worker with `--celery`, going by the heartbeats."""
    workers = live_workers(store_of(current_connection()))
    names = {f"celery@{each.host}" for each in workers if NOTICE in each.jobs and not each.unserved}
    return [{name: {"ok": "pong"}} for name in sorted(names.intersection(destination or names))]


def _revoke(app: Any, ids: list[str], *, terminate: bool) -> None:
    """Cancel the tasks' jobs, and set their results now. A worker runs their hooks later."""
    settler = Settler(store_of(current_connection()))
    running = revoking.revoke(settler, ids, terminate=terminate)
    if not isinstance(app.backend, DisabledBackend):
        for id in (id for id in ids if id not in running):
            if app.backend.get_state(id) in (states.PENDING, states.RETRY):
                app.backend.mark_as_revoked(id, "revoked")
