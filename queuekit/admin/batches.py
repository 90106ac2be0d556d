"""Lists batches with their progress, and prunes those that have ended."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from msgspec import Struct

from queuekit.admin import browsing
from queuekit.admin.forgetting import delete_results
from queuekit.contracts import BATCH_JOBS, Backend, Filter, KeptResult, State
from queuekit.contracts.queues import is_side_queue
from queuekit.lifecycle import batches, results
from queuekit.lifecycle.batch_state import BATCH, Summary
from queuekit.lifecycle.status import Status

_STATES: tuple[State, ...] = ("waiting", "ready", "running", "failed")


class BatchDetails(Struct):
    id: str
    state: Status
    total: int
    succeeded: int
    failed: int
    cancelled: int
    pending: int
    names: list[str]
    """Those of its first few kinds of job."""
    dispatched_at: datetime | None
    cancelling: bool
    error: str = ""


def find(store: Backend, id: str) -> BatchDetails | None:
    summary = batches.summary(store, id) if browsing.is_id(id) else None
    return _details(id, summary) if summary else None


def listing(store: Backend) -> list[BatchDetails]:
    """The unfinished ones first, and then the newest."""
    found = dict(_open(store))  # These come first, because one that closes leaves a result.
    found |= {kept.id: summary for kept, summary in _closed(store)}
    ranked = sorted(found.items(), key=lambda each: (not each[1].pending, -each[1].dispatched_at))
    return [_details(id, summary) for id, summary in ranked]


def prunable(store: Backend, seconds: float) -> list[KeptResult]:
    """Those that closed so long ago. A batch stays open while a member can still be retried."""
    return [kept for kept, _ in _closed(store) if batches.KEPT_FOR - kept.seconds >= seconds]


def prune(store: Backend, closed: Sequence[KeptResult]) -> int:
    return delete_results(store, closed)


def _open(store: Backend) -> Iterator[tuple[str, Summary]]:
    for queue, counts in store.counts().items():
        for state in _STATES if is_side_queue(queue) else ():
            cursor = "" if getattr(counts, state) else None
            while cursor is not None:
                page = store.scan(queue, state, Filter(BATCH), BATCH_JOBS, cursor)
                loaded = batches.load(store, [job for job in page.items if job.name == BATCH])
                yield from ((id, batch.summary) for id, batch in loaded.items())
                cursor = page.cursor


def _closed(store: Backend) -> Iterator[tuple[KeptResult, Summary]]:
    cursor: str | None = ""
    while cursor is not None:
        page = store.scan_results(cursor)
        for kept in page.items:
            if summary := batches.summary_in(results.decode(kept.value)):
                yield kept, summary
        cursor = page.cursor


def _details(id: str, summary: Summary) -> BatchDetails:
    counts = summary.total, summary.succeeded, summary.failed, summary.cancelled, summary.pending
    at = datetime.fromtimestamp(summary.dispatched_at, UTC) if summary.dispatched_at else None
    names = list(summary.names)
    return BatchDetails(id, summary.state, *counts, names, at, summary.cancelling, summary.error)
