"""Changes many jobs at once, and only those that the operator was asked about.

`preview` finds what the question is about. Its `Selection` is plain data, so the answer can reach
another process. `apply` then goes through those jobs a page at a time.
"""

import math
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Literal, cast

from msgspec import Struct

from queuekit.admin import browsing, searching
from queuekit.admin.query import Query
from queuekit.contracts import BATCH_JOBS, Backend, State
from queuekit.contracts.batching import chunks
from queuekit.dispatch.info import JobInfo
from queuekit.ids import time_of
from queuekit.lifecycle import cancelling, retrying
from queuekit.lifecycle.settler import Settler

Change = Literal["retry", "forget", "cancel", "terminate"]

MOST_IDS = 5000
"""A selection of up to so many jobs lists their ids."""
_SAMPLE = 3


class Selection(Struct):
    queries: Sequence[Query]
    """Each names a state in which jobs are stored."""
    asked_at: float
    """Without `ids`, it has the jobs that were already in their state at this time."""
    count: int | None = None
    """None if there were too many to count. No more than so many are changed."""
    ids: Sequence[str] | None = None


class Preview(Struct):
    selection: Selection
    sample: list[JobInfo]
    found: int
    """The jobs that it has seen, which are all of them if the selection has ids."""
    uncommitted: int
    """The matching jobs that are left out, because their transaction may not have committed."""


def preview(store: Backend, queries: Sequence[Query], seconds: float) -> Preview:
    """It looks for about so many seconds at most."""
    selection, deadline = Selection(queries, time.time()), time.monotonic() + seconds
    found, ids = Preview(selection, [], 0, 0), dict[str, None]()
    for jobs, is_last in _pages(store, queries):
        changeable = [job for job in jobs if not job.uncommitted]
        ids |= dict.fromkeys(job.id for job in changeable)
        found.sample += changeable[: _SAMPLE - len(found.sample)]
        found.found, found.uncommitted = len(ids), found.uncommitted + len(jobs) - len(changeable)
        if len(ids) > MOST_IDS or (time.monotonic() > deadline and not is_last):
            if not any(query.narrows for query in queries):
                ranges = browsing.ranges(store, queries[0].queue, _states(queries))
                selection.count = browsing.total(ranges) - found.uncommitted
            return found
    selection.count, selection.ids = len(ids), list(ids)
    return found


def apply(
    store: Backend, change: Change, selection: Selection, progress: Callable[[int], object]
) -> int:
    """Returns how many were changed. `progress` is told that number after each page but the last,
    and can raise to stop the change there."""
    changed, states = 0, _states(selection.queries)
    for number, ids in enumerate(_selected(store, selection)):
        if number:
            progress(changed)
        changed += _change(store, change, ids, states)
    return changed


def _selected(store: Backend, selection: Selection) -> Iterator[Sequence[str]]:
    if selection.ids is not None:
        yield from chunks(selection.ids)
        return
    # A search goes from new to old, so it ends even if the jobs fail again at once.
    left = math.inf if selection.count is None else selection.count
    for jobs, _ in _pages(store, selection.queries):
        ids = [
            job.id for job in jobs if _entered_at(job) <= selection.asked_at and not job.uncommitted
        ]
        yield ids[: int(min(left, len(ids)))]
        if (left := left - len(ids)) <= 0:
            return


def _pages(store: Backend, queries: Sequence[Query]) -> Iterator[tuple[list[JobInfo], bool]]:
    """Each page of matches, and whether it is the last."""
    for query in queries:
        cursor: str | None = ""
        while cursor is not None:
            page = searching.page(store, query, BATCH_JOBS, cursor)
            cursor = page.cursor
            yield page.jobs, cursor is None and query is queries[-1]


def _entered_at(job: JobInfo) -> float:
    """When the job came into its state, as far as that can be told."""
    times = [time_of(job.id) or 0]
    if job.at and job.state not in ("delayed", "running"):  # Their `at` lies ahead.
        times.append(job.at.timestamp())
    times += [run.started.timestamp() + (run.seconds or 0) for run in job.attempts if run.started]
    return max(times)


def _states(queries: Sequence[Query]) -> list[State]:
    return [cast(State, query.state) for query in queries]


def _change(store: Backend, change: Change, ids: Sequence[str], states: Collection[State]) -> int:
    jobs = [job for job in browsing.find(store, ids) if job.state in states]
    jobs = [job for job in jobs if not retrying.is_uncommitted(job)]
    if change == "retry":
        return len(retrying.retry(store, jobs))
    if change == "forget":
        return len(cancelling.forget(Settler(store), jobs))
    return len(cancelling.cancel(Settler(store), jobs, states, terminate=change == "terminate"))
