"""Moves a store's jobs, results, schedules and history to another store.

`queues` reads the jobs that can move, `transit` carries them, and `finished` carries what jobs
have left behind. `lifecycle.moved` keeps a workflow going while its jobs are in both stores.
"""

import secrets
from collections.abc import Callable

from queuekit.admin.moving import durable, finished, schedules
from queuekit.admin.moving.queues import STATES, QueueMove, wake_follow_ups
from queuekit.admin.moving.transit import Transit
from queuekit.contracts import Backend, Counts
from queuekit.contracts.queues import EVENTS, is_internal, is_side_queue, main_queue
from queuekit.errors import QueueError, WriteRefused
from queuekit.lifecycle.moved import MOVE, MOVED, is_unfinished

__all__ = ["jobs_in", "move"]

_PROBE_SECONDS = 30.0


def move(
    source: Backend, destination: Backend, queue: str | None, progress: Callable[[int, int], object]
) -> int:
    """Move one queue or all, and return the number of the application's jobs that have moved.

    Jobs that arrive meanwhile may stay behind, so that it ends however fast they come. So do the
    jobs that the destination refuses, which are reported once all others have moved. With `queue`,
    schedules stay, and so do workflows, because a part of one in another queue would be cut off.
    """
    _refuse_same_store(source, destination)
    transit = Transit(source, destination)
    if not queue:
        schedules.hand_over(source, destination)
    counts = jobs_in(source, queue)
    if side_queues := list(filter(is_side_queue, counts)):
        # A job that runs again in the destination must find that its first run has left a marker.
        transit.refused |= finished.copy_results(source, destination, queue, only_markers=True)
        if sum(map(transit.finish_interrupted, side_queues)):
            counts = jobs_in(source, queue)
    sizes = {name: sum(getattr(each, state) for state in STATES) for name, each in counts.items()}
    total = transit.moved + sum(size for name, size in sizes.items() if not is_internal(name))
    # Batches and follow-ups go last, so that they find their jobs when they arrive.
    for name in sorted(sizes, key=is_side_queue):
        if not (queue and is_side_queue(name)):
            for _ in QueueMove(transit, name, with_workflows=not queue).steps(sizes[name]):
                progress(transit.moved, max(transit.moved, total))
    if is_unfinished(source):
        _finish_if_empty(source, destination)
    transit.refused |= finished.copy_results(source, destination, queue)
    if not queue:
        durable.reconnect_events(source, destination)
    finished.move_history(source, destination, queue)
    if transit.refused:
        id, error = next(iter(transit.refused.items()))
        raise WriteRefused(
            f"Moved {transit.moved:,} of the jobs, and left {len(transit.refused):,} jobs or "
            f"results in {source.address}, such as {id}. {error}"
        )
    return transit.moved


def jobs_in(store: Backend, queue: str | None) -> dict[str, Counts]:
    """The counts of one queue or of all, with their side queues and undelivered events."""
    return {
        name: counts
        for name, counts in sorted(store.counts().items())
        if queue in (None, main_queue(name))
        if main_queue(name) == EVENTS or not is_internal(main_queue(name))
    }


def _finish_if_empty(source: Backend, destination: Backend) -> None:
    """Once the source has no job, work for one that the destination lacks is only a repeat."""
    if is_empty := not jobs_in(source, None):
        destination.write_record(MOVE, MOVED, b"", 0)
    wake_follow_ups(destination)
    if is_empty:  # This goes last, so that a killed move comes here again.
        source.write_record(MOVE, MOVED, b"", 0)


def _refuse_same_store(source: Backend, destination: Backend) -> None:
    """Two addresses can lead to one store, out of which jobs would move round and round."""
    mark = f"@{secrets.token_hex(8)}"
    source.write_record(MOVE, mark, b"", _PROBE_SECONDS)
    same = mark in destination.read_records(MOVE)
    source.write_record(MOVE, mark, b"", 0)
    if same:
        raise QueueError(f"Both connections lead to {source.address}. Name two different stores.")
