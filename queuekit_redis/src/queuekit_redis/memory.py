"""What happens when Redis is at its maxmemory: room is made, or the error says what holds it."""

from typing import Any, NamedTuple

from queuekit.contracts import Counts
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
_REMEDIES = {
    "ready": "Let workers drain the queues",
    "running": "Let workers drain the queues",
    "delayed": "Wait for the delayed jobs, or cancel some",
    "waiting": "Wait for the waiting jobs, or cancel some",
    "failed": "Retry the failed jobs, or delete them with `queuekit prune`",
}
"""By the state that most jobs are in."""


def retry_refused(store: Store, call: Call, reply: Any, replicas: int = 0) -> Any:
    """Remove the reason why a script has refused to store something, and run it again.

    Returns its last reply, which is `FULL` only if nothing is left that may be dropped.
    """
    queue, step = call[1], _FIRST_STEP
    while reply in (UNLISTED, FULL):
        if reply == UNLISTED:
            store.register(queue)
        elif not _expire_results(store, queues := _queues_beside(store, queue)):
            if not history.free(store, queues, step):
                break
            step *= 2
        (reply,) = store.run_all([call], replicas)
    return reply


def is_far_past_limit(store: Store, queue: str) -> bool:
    usage = _usage(store, queue)
    return usage is not None and usage.used > usage.limit * _MARGIN > 0


def explain(store: Store, queue: str) -> BackendFull:
    """The error for a write to this queue. It names what takes the memory of the queue's server."""
    usage = _usage(store, queue)
    holders = sorted(_holders(store, _queues_beside(store, queue), usage), reverse=True)
    named = [f"about {_megabytes(h.size)} in {h.text}" if h.size else h.text for h in holders]
    limit = f" of {_megabytes(usage.limit)}" if usage else ""
    return BackendFull(
        f"{store.address} is at its maxmemory{limit}, and has no history left to drop. It holds "
        f"{', and '.join(named)}. {holders[0].remedy}, or raise maxmemory."
    )


class _Holder(NamedTuple):
    """Something that takes memory. The greatest is the one to act on."""

    size: int
    """Estimated bytes, or 0 if the server does not tell."""
    number: int
    text: str
    remedy: str


def _holders(store: Store, queues: list[str], usage: server.MemoryUsage | None) -> list[_Holder]:
    replies = store.on_queues("memory", queues).values()
    job_bytes, result_bytes, results = (sum(reply[n] for reply in replies) for n in range(3))
    if job_bytes < 0:
        job_bytes, result_bytes, usage = 0, 0, None
    counts = inspection.read_counts(store.on_queues("counts", queues))
    by_state = {state: sum(getattr(own, state) for own in counts.values()) for state in _REMEDIES}
    holders = []
    if jobs := sum(by_state.values()):
        remedy = _REMEDIES[max(by_state, key=by_state.__getitem__)]
        text = f"{_counted(jobs, 'job')} ({_by_queue(counts)})"
        holders.append(_Holder(job_bytes, jobs, text, remedy))
    if results:
        remedy = "Keep smaller results, shorten keep_result, remove results with `queuekit prune`"
        holders.append(_Holder(result_bytes, results, _counted(results, "kept result"), remedy))
    other = max(usage.data - job_bytes - result_bytes, 0) if usage else 0
    # The estimates are rough, so a small remainder is more likely their error than other data.
    if not holders or (usage and other > usage.data / 5):
        text = "other data, such as a cache or another application's keys"
        holders.append(_Holder(other, 0, text, "Move the other data to another Redis"))
    return holders


def _expire_results(store: Store, queues: list[str]) -> bool:
    """Returns whether any had expired."""
    return any(count for count, _ in store.on_queues("expire_results", queues).values())


def _queues_beside(store: Store, queue: str) -> list[str]:
    """The main queues on the same server."""
    pool = store.transport.server_of(queue)
    return [name for name in store.queues() if store.transport.server_of(name) is pool]


def _usage(store: Store, queue: str) -> server.MemoryUsage | None:
    with store.transport.reaching():
        return server.memory_usage(store.transport.server_of(queue))


def _by_queue(counts: dict[str, Counts]) -> str:
    def states(queue: str) -> dict[str, int]:
        return {state: n for state in _REMEDIES if (n := getattr(counts[queue], state))}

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
