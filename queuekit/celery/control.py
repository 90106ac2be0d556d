"""`app.control`: a revocation goes to the store, and every other command raises."""

from typing import Any

from celery import states
from celery.app.control import Control
from celery.backends.base import DisabledBackend

from queuekit.celery.errors import NotSupported
from queuekit.celery.signatures import uses_queuekit
from queuekit.dispatch.handle import store_of
from queuekit.jobs.running import current_connection
from queuekit.lifecycle import revoking
from queuekit.lifecycle.settler import Settler
from queuekit.transactions.patching import Patches

_INSTEAD = {
    "ping": "Run `queuekit health`.",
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
        if command != "revoke":
            remedy = _INSTEAD.get(command, "Use queuekit.stats() or queuekit.search().")
            raise NotSupported(f"queuekit has no remote control, so {command!r} fails. {remedy}")
        given = arguments["task_id"]
        ids = [str(id) for id in (given if isinstance(given, list | tuple | set) else [given])]
        _revoke(self.app, ids, terminate=bool(arguments.get("terminate")))
        return [{"queuekit": {"ok": f"tasks {ids} revoked"}}] if kwargs.get("reply") else None

    patches.apply()


def _revoke(app: Any, ids: list[str], *, terminate: bool) -> None:
    """A worker tells Celery of each job that ends as cancelled. The results say so sooner."""
    settler = Settler(store_of(current_connection()))
    running = revoking.revoke(settler, ids, terminate=terminate)
    if not isinstance(app.backend, DisabledBackend):
        for id in (id for id in ids if id not in running):
            if app.backend.get_state(id) in (states.PENDING, states.RETRY):
                app.backend.mark_as_revoked(id, "revoked")
