"""Lists batches with their progress, and prunes them."""

from collections.abc import Sequence

from msgspec import Struct

from queuekit.admin import browsing
from queuekit.contracts import Backend
from queuekit.contracts.workflow import WORKFLOW_QUEUE
from queuekit.lifecycle import cancelling, tallies
from queuekit.lifecycle.status import Status
from queuekit.lifecycle.tallies import Tally

_ABANDONED_AFTER = 86400.0


class BatchDetails(Struct):
    id: str
    state: Status
    total: int
    succeeded: int
    failed: int
    cancelled: int
    pending: int


def find(store: Backend, id: str) -> BatchDetails | None:
    tally = cancelling.read_batch(store, id) if browsing.is_id(id) else None
    return _details(id, tally) if tally else None


def listing(store: Backend) -> list[BatchDetails]:
    """The unfinished ones first, and then those that changed last.

    It reads them all, because a store gives records only by key or by whole kinds.
    """
    # The openings first: one that a worker takes meanwhile is then among the tallies.
    waiting = browsing.page(store, WORKFLOW_QUEUE, ["ready", "running"]).jobs
    openings = [each for job in waiting for each in cancelling.openings_in([job]) if each.plan]
    found = tallies.read(store)
    for opening in openings:
        tally, _ = found.setdefault(opening.batch, (Tally(), 0.0))
        tally.size, tally.allow_failures = opening.size, opening.allow_failures
    ranked = sorted((bool(tally.fate), age, id, tally) for id, (tally, age) in found.items())
    return [_details(id, tally) for _, _, id, tally in ranked]


def prunable(store: Backend, seconds: float) -> list[tuple[str, Tally]]:
    """Those that ended so long ago. Also those whose dispatch was cut short, and so cannot end."""
    return [
        (id, tally)
        for id, (tally, age) in tallies.read(store).items()
        if age >= seconds
        if (tally.fate and not tally.due)
        or (tally.size is None and age >= _ABANDONED_AFTER and not store.find([id]))
    ]


def prune(store: Backend, batches: Sequence[tuple[str, Tally]]) -> int:
    """One that has changed since it was listed is kept."""
    return sum(tallies.delete(store, id, tally) for id, tally in batches)


def _details(id: str, tally: Tally) -> BatchDetails:
    ended = tally.succeeded, tally.failed, tally.cancelled
    return BatchDetails(id, tally.fate or "running", tally.total, *ended, tally.total - tally.done)
