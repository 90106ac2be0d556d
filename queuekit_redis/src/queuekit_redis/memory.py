"""What happens when Redis is at its maxmemory: room is made, or the error says what holds it."""

from typing import Any

from queuekit.contracts import Counts
from queuekit.contracts.queues import main_queue
from queuekit.errors import BackendFull
from queuekit_redis import history, inspection, server
from queuekit_redis.scripts import FULL, UNLISTED
from queuekit_redis.store import Store
from queuekit_redis.transport import Call

_FIRST_STEP = 1 << 18
"""The bytes of history to drop before a refused write is tried again. Each further step doubles."""
_MARGIN = 1.25
"""Up to this multiple of maxmemory, settlements may still add more than they free."""
_MOST_QUEUES_NAMED = 5
_STATES = ("ready", "running", "delayed", "waiting", "failed")
_REMEDIES = {
    "ready": "Let workers drain the queues",
    "running": "Let workers drain the queues",
    "delayed": "Wait for the delayed jobs, or cancel some",
    "waiting": "Wait for the waiting jobs, or cancel some",
    "failed": "Retry the failed jobs, or delete them with `queuekit prune`",
    "results": "Keep smaller results or shorten keep_result, remove some with `queuekit prune`",
    "other": "Move the other data to another Redis",
}


def retry_refused(store: Store, call: Call, reply: Any, replicas: int = 0) -> Any:
    """Remove the reason why a script has refused to store something, and run it again.

    Returns its last reply, which is `FULL` only if nothing is left that may be dropped.
    """
    queue, step = call[1], _FIRST_STEP
    while reply == UNLISTED or (reply == FULL and _make_room(store, queue, step)):
        if reply == UNLISTED:
            store.register(queue)
        else:
            step *= 2
        (reply,) = store.run_all([call], replicas)
    return reply


def is_far_past_limit(store: Store, queue: str) -> bool:
    usage = _usage(store, queue)
    return usage is not None and usage.used > usage.limit * _MARGIN > 0


def explain(store: Store, queue: str) -> BackendFull:
    """The error for a write to this queue. It names what takes the memory of the queue's server."""
    queues, usage = _queues_beside(store, queue), _usage(store, queue)
    replies = store.run_all([("memory", name, ()) for name in queues])
    job_bytes, result_bytes, results = (sum(reply[n] for reply in replies) for n in range(3))
    counts = {q: own for q, own in inspection.counts(store).items() if main_queue(q) in queues}
    by_state = {state: sum(getattr(own, state) for own in counts.values()) for state in _STATES}
    jobs = sum(by_state.values())
    measured = min(job_bytes, result_bytes) >= 0

    # Each holder has its bytes, or else its number, then its description and the key of its remedy.
    holders = []
    if jobs:
        text = f"{_counted(jobs, 'job')} ({_by_queue(counts)})"
        holders.append((job_bytes if measured else jobs, text, max(_STATES, key=by_state.get)))  # type: ignore[arg-type]
    if results:
        text = _counted(results, "kept result")
        holders.append((result_bytes if measured else results, text, "results"))
    other = usage.data - job_bytes - result_bytes if usage and measured else 0
    # The estimates are rough, so a small remainder is more likely their error than other data.
    if not holders or (usage and other > usage.data / 5):
        holders.append((other, "other data than these queues' jobs and results", "other"))
    holders.sort(reverse=True)

    named = [f"about {_megabytes(n)} in {t}" if measured and n > 0 else t for n, t, _ in holders]
    limit = f" of {_megabytes(usage.limit)}" if usage else ""
    return BackendFull(
        f"{store.address} is at its maxmemory{limit}, and has no history left to drop. It holds "
        f"{', and '.join(named)}. {_REMEDIES[holders[0][2]]}, or raise maxmemory."
    )


def _make_room(store: Store, queue: str, wanted_bytes: int) -> bool:
    """Drop expired results, or else the oldest history. Returns whether there was any."""
    queues = _queues_beside(store, queue)
    expired = store.run_all([("expire_results", name, ()) for name in queues])
    return any(count for count, _ in expired) or history.free(store, queues, wanted_bytes) > 0


def _queues_beside(store: Store, queue: str) -> list[str]:
    """The main queues on the same server."""
    pool = store.transport.server_of(queue)
    return [name for name in store.queues() if store.transport.server_of(name) is pool]


def _usage(store: Store, queue: str) -> server.MemoryUsage | None:
    with store.transport.reaching():
        return server.memory_usage(store.transport.server_of(queue))


def _by_queue(counts: dict[str, Counts]) -> str:
    def states(queue: str) -> dict[str, int]:
        return {state: n for state in _STATES if (n := getattr(counts[queue], state))}

    largest = sorted(counts, key=lambda queue: -sum(states(queue).values()))
    parts = [
        f"{queue}: " + ", ".join(f"{n:,} {state}" for state, n in states(queue).items())
        for queue in largest[:_MOST_QUEUES_NAMED]
    ]
    if others := largest[_MOST_QUEUES_NAMED:]:
        parts.append(_counted(len(others), "more queue"))
    return "; ".join(parts)


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _megabytes(size: int) -> str:
    return f"{size / (1 << 20):,.1f} MB"
