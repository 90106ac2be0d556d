"""Retries, forgets or cancels every job that a query matches, a page at a time."""

from collections.abc import Callable, Sequence
from typing import Literal

from queuekit.admin import searching
from queuekit.admin.query import Query
from queuekit.contracts import BATCH_JOBS, Backend
from queuekit.lifecycle import cancelling, retrying
from queuekit.lifecycle.settler import Settler

Change = Literal["retry", "forget", "cancel"]


def change_matching(
    store: Backend, change: Change, query: Query, progress: Callable[[int, int], object]
) -> int:
    """The query must name a state. With `until`, it leaves out what has arrived since a question.

    After each page, `progress` is told how many jobs have been changed, and how many have matched.
    The search goes from new to old, so it ends even if the jobs fail again at once.
    """
    assert query.state
    changed, matched, cursor = 0, 0, ""
    while True:
        found = searching.page(store, query, BATCH_JOBS, cursor)
        changed += _apply(store, change, query, [job.id for job in found.jobs])
        matched += len(found.jobs)
        progress(changed, matched)
        if found.cursor is None:
            return changed
        cursor = found.cursor


def _apply(store: Backend, change: Change, query: Query, ids: Sequence[str]) -> int:
    jobs = [job for job in store.find(ids, small=True) if job.state == query.state] if ids else []
    if not jobs:
        return 0
    if change == "cancel":
        return len(cancelling.cancel(Settler(store), jobs, [jobs[0].state]))
    jobs = [job for job in jobs if not retrying.is_uncommitted(job)]
    if change == "retry":
        return len(retrying.retry(store, jobs))
    return len(cancelling.forget(Settler(store), jobs))
