"""Tells batches of their failed members that were deleted, which format 1 never did.

Such a batch would otherwise wait for a retry for ever, and so would its callbacks.
"""

from collections.abc import Iterator

from queuekit.admin.migration import paging
from queuekit.admin.migration.run import Run
from queuekit.contracts import StoredJob
from queuekit.contracts.batching import chunks
from queuekit.contracts.queues import is_side_queue
from queuekit.contracts.spec import read_headers
from queuekit.contracts.workflow import BATCH, Link
from queuekit.lifecycle import batches
from queuekit.lifecycle.batch_state import MemberEnd, MemberState, State, ends_signal


def report_forgotten_members(run: Run) -> None:
    """No worker may be running, or a member could be missed on its way between two states."""
    queues = list(run.store.counts())
    failed: dict[Link, set[tuple[str, int]]] = {}
    for page in _pages(run, list(filter(is_side_queue, queues))):
        started = [job for job in page if job.name == BATCH and job.attempts]
        for id, batch in batches.load(run.store, started).items():
            if batch.state.failed:
                failed[Link(batch.job.queue, id)] = set(_failed_members(batch.state))
    for page in _pages(run, queues if failed else []):
        for job in page:
            if (place := read_headers(job.headers).place) and place.batch in failed:
                failed[place.batch].discard((place.part, place.index))
    for link, members in failed.items():
        for some in chunks(sorted(members)):
            ends = [MemberEnd(*member, MemberState.FAILED_FOR_GOOD) for member in some]
            run.store.signal([ends_signal(link, ends)])


def _pages(run: Run, queues: list[str]) -> Iterator[list[StoredJob]]:
    for queue in queues:
        for page in paging.jobs(run.store, queue, ("delayed", "ready", "failed")):
            yield page
            run.advance(0)


def _failed_members(state: State) -> Iterator[tuple[str, int]]:
    for name, (start, part) in state.parts.items():
        for index, member in enumerate(state.members[start : start + part.size]):
            if member == MemberState.FAILED:
                yield name, index
