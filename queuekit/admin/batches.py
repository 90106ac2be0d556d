"""Lists batches with their progress, and prunes those that have ended."""

from collections.abc import Sequence
from datetime import UTC, datetime

from msgspec import Struct

from queuekit.admin import browsing, searching
from queuekit.admin.forgetting import delete_results
from queuekit.admin.query import Query
from queuekit.contracts import Backend, KeptResult
from queuekit.contracts.batching import by_queue, pages
from queuekit.contracts.workflow import BATCH
from queuekit.lifecycle import batches, results
from queuekit.lifecycle.batch_state import Summary
from queuekit.lifecycle.status import Status


class BatchDetails(Struct):
    id: str
    state: Status
    total: int
    succeeded: int
    failed: int
    cancelled: int
    pending: int
    names: list[str]
    """The names of its first few kinds of job."""
    dispatched_at: datetime | None
    cancelling: bool
    error: str = ""


class Listing(Struct):
    batches: list[BatchDetails]
    cursor: str | None
    """With which the list goes on, or None at its end."""


def find(store: Backend, id: str) -> BatchDetails | None:
    summary = batches.summary(store, id) if browsing.is_id(id) else None
    return details_of(id, summary) if summary else None


def listing(store: Backend, limit: int = 50, cursor: str = "", seconds: float = 1) -> Listing:
    """The open batches come first. The history then tells which have closed, newest first."""
    page = searching.page(store, Query(name=BATCH), limit, cursor, seconds)
    ids = list(dict.fromkeys(job.id for job in page.jobs))
    stored = [job for job in browsing.find(store, ids) if job.name == BATCH]
    found = dict.fromkeys((job.id for job in stored), batches.DAMAGED)
    for own in by_queue(stored).values():
        found |= {id: batch.summary for id, batch in batches.load(store, own).items()}
    # The results are read last, because a batch that closes meanwhile leaves one.
    for kept in store.read_results(ids) if ids else ():
        if summary := batches.summary_in(results.decode(kept.value)):
            found[kept.id] = summary
    ranked = sorted(found.items(), key=lambda each: (not each[1].pending, -each[1].dispatched_at))
    return Listing([details_of(id, summary) for id, summary in ranked], page.cursor)


def prunable(store: Backend, seconds: float) -> list[KeptResult]:
    """Those that closed so long ago. A batch stays open while a member can still be retried."""
    return [
        kept
        for page in pages(store.scan_results)
        for kept in page
        if batches.KEPT_FOR - kept.seconds >= seconds
        and batches.summary_in(results.decode(kept.value))
    ]


def prune(store: Backend, closed: Sequence[KeptResult]) -> int:
    return delete_results(store, closed)


def details_of(id: str, summary: Summary) -> BatchDetails:
    counts = summary.total, summary.succeeded, summary.failed, summary.cancelled, summary.pending
    at = datetime.fromtimestamp(summary.dispatched_at, UTC) if summary.dispatched_at else None
    names = list(summary.names)
    return BatchDetails(id, summary.state, *counts, names, at, summary.cancelling, summary.error)
