"""Cancels jobs by their `task_id`, also those that have yet to be dispatched.

A revocation is kept as a marker, for which a worker looks before it starts such a job. The marker
is written first, so a job that the search for stored ones misses is still stopped.
"""

import time
from collections.abc import Collection, Sequence
from functools import partial
from itertools import islice

from queuekit.contracts import (
    BATCH_JOBS,
    Backend,
    Filter,
    Reserved,
    Result,
    Settlement,
    State,
    StoredJob,
)
from queuekit.contracts.batching import chunks, pages
from queuekit.contracts.queues import EVENTS, is_internal
from queuekit.contracts.spec import read_headers
from queuekit.ids import derived_id, time_of
from queuekit.lifecycle import cancelling
from queuekit.lifecycle.settler import Settler

_KEPT_FOR = 30 * 86400.0
_COVERS_LATER = 3 * 3600.0
"""A revocation also stops jobs that are dispatched up to this many seconds after it.

After that the task's id can be used again, as in Celery.
"""
_PAGES: dict[State, int | None] = {"delayed": None, "ready": 10, "running": None}
"""The most pages to search in each state. The marker stops the jobs that are further back."""


def revoke(settler: Settler, task_ids: Collection[str], *, terminate: bool) -> set[str]:
    """Revoke tasks. Return the ids of those that a worker holds, and that may be running."""
    store, wanted, held = settler.store, set(task_ids), set()
    for some in chunks(list(wanted)):
        store.settle(Settlement(EVENTS, results=[Result(_key(id), b"", _KEPT_FOR) for id in some]))
    for jobs in chunks(_stored(store, wanted)):
        marked = cancelling.cancel(settler, jobs, terminate=terminate)
        held |= {_task_id(job) for job in marked if job.state == "running"}
    return held


def revoked(store: Backend, jobs: Sequence[Reserved]) -> set[str]:
    """The ids of those of the jobs whose tasks are revoked."""
    keys = [_key(_task_id(job)) for job in jobs]
    found = store.read_results(list(set(keys)), EVENTS)
    ends = {each.id: time.time() + each.seconds - _KEPT_FOR + _COVERS_LATER for each in found}
    pairs = zip(jobs, keys, strict=True) if ends else ()
    return {job.id for job, key in pairs if (time_of(job.id) or 0) < ends.get(key, 0)}


def revocable(jobs: Sequence[Reserved]) -> list[Reserved]:
    return [job for job in jobs if '"task_id"' in job.headers and _task_id(job)]


def _stored(store: Backend, task_ids: set[str]) -> list[StoredJob]:
    """Find the stored jobs of these tasks.

    The states are searched in the order in which a job passes through them, so none slips past.
    """
    plain = [id for id in task_ids if id.isascii() and id.replace("-", "").isalnum()]
    only = Filter(payload=(plain[0].encode(),)) if len(task_ids) == len(plain) == 1 else Filter()
    found = {
        job.id: job
        for queue in store.counts()
        if not is_internal(queue)
        for state, most in _PAGES.items()
        for page in islice(pages(partial(store.scan, queue, state, only, BATCH_JOBS)), most)
        for job in page
        if _task_id(job) in task_ids
    }
    return list(found.values())


def _task_id(job: Reserved | StoredJob) -> str:
    return read_headers(job.headers).task_id


def _key(task_id: str) -> str:
    return derived_id("revoked", task_id)
