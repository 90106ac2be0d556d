"""Whether this project's workers on this machine are able to work."""

from pathlib import Path
from time import monotonic

from msgspec import Struct

from queuekit.contracts import Backend
from queuekit.liveness.heartbeats import read_presences
from queuekit.liveness.status_files import Status, is_running, read_statuses


class WorkerHealth(Struct):
    id: str
    pid: int
    healthy: bool
    reason: str


def from_files(root: Path) -> list[Status]:
    return [each for _, each in read_statuses() if each and each.root == str(root)]


def from_store(store: Backend, root: Path) -> list[Status]:
    """Make statuses from heartbeats, for workers whose files are missing or another user's."""
    found, now = read_presences(store).values(), monotonic()
    return [
        Status(
            id=worker.id,
            pid=worker.pid,
            root=worker.root,
            connection="",
            written_at=now - age + worker.beat,
            served_at=now - age + worker.beat - worker.unserved,
            answered_at=now,
            has_jobs=bool(worker.jobs),
        )
        for worker, age in found
        if worker.root == str(root) and is_running(worker)
    ]


def judge(status: Status, tolerance: float) -> WorkerHealth:
    """Decide whether a worker is healthy.

    It is not if a problem has lasted over `tolerance` seconds.
    """
    trouble = _trouble(status, monotonic(), tolerance)
    reason = f"Worker {status.id} {trouble or 'is healthy'}."
    return WorkerHealth(status.id, status.pid, not trouble, reason)


def _trouble(status: Status, now: float, tolerance: float) -> str:
    """Return what is wrong with a worker, or "" if nothing is."""
    if (silent := now - status.written_at) > tolerance:
        return f"is stuck or frozen: it has given no sign of life for {silent:.0f} s"
    if (unserved := status.written_at - status.served_at) > tolerance:
        return f"has had no runner for {unserved:.0f} s: see its log"
    if status.answered_at is None:
        return "has not reached its store yet"
    if not status.has_jobs:
        return (
            f"has found no @job in {status.root}: run it in your project's folder, or name the "
            "modules with --import"
        )
    if (unanswered := status.written_at - status.answered_at) > tolerance:
        return f"has had no answer from its store for {unanswered:.0f} s"
    return ""
