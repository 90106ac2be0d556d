"""Lets the later of two debounced dispatches win, however each has travelled.

The store compares a dispatch with the one that holds its key, and keeps their runs apart (see
`contracts.uniqueness`). This module covers the time after a run. The write that ends a run leaves
its stamp as a result, and a job that arrives or is revived with an older stamp is then cancelled.
"""

import time
from collections.abc import Iterable, Sequence

from queuekit.contracts import Envelope, Outcome, Reserved, Result, Results, grouping, uniqueness
from queuekit.contracts.batching import by_queue
from queuekit.contracts.uniqueness import DEBOUNCED, Stamp
from queuekit.ids import MOST_SKEW, derived_id
from queuekit.lifecycle import results
from queuekit.lifecycle.results import Kept, Value

LAST_RUN = "@debounce"
"""The name in the result that holds the stamp of a key's last run."""
_REMEMBERED_FOR = 86400.0


def is_debounced(key: str) -> bool:
    return key[:1] == DEBOUNCED


def as_late(key: str, *, has_own_time: bool = False) -> str:
    """Mark a key's stamp as possibly late, for a push that does not come straight from its call."""
    if not (stamp := uniqueness.stamp_of(key)):
        return key
    return uniqueness.with_stamp(key, Stamp(stamp.micros, True, stamp.has_own_time or has_own_time))


def retaking_key(outcome: Outcome) -> Outcome:
    """Have a debounced job hold its key while it waits for a retry, so that a dispatch replaces it.

    In an ordered group the job must keep its place instead, and later dispatches wait for it.
    """
    job = outcome.job
    is_delayed = outcome.action == "release" and outcome.delay is not None
    if not (is_delayed and is_debounced(job.key)) or grouping.is_ordered(job.group):
        return outcome
    successor = Envelope(job.id, job.queue, job.name, job.payload, job.headers, group=job.group)
    successor.key = as_late(job.key, has_own_time=True)
    successor.attempts, successor.delay = outcome.attempts or job.attempts, outcome.delay or 1e-6
    return Outcome(job, "replace", failure=outcome.failure, successor=successor)


def last_runs(ended: Iterable[Reserved]) -> list[Result]:
    """The results to write as these jobs give up their leases."""
    latest = time.time_ns() // 1000 + MOST_SKEW  # A clock far ahead must not silence a key.
    stamps = {
        _result_id(job.key): min(stamp, latest)
        for job in ended
        if is_debounced(job.key) and not job.unstarted
        if (stamp := uniqueness.dispatched_at(job.key))
    }
    return [
        Kept(LAST_RUN, "", "succeeded", Value(b"%d" % stamp)).as_result(id, _REMEMBERED_FOR)
        for id, stamp in stamps.items()
    ]


def doubtful(jobs: Sequence[Reserved]) -> list[Reserved]:
    """Return the debounced jobs that were held up or retried, so that a later one may have run."""
    return [
        job
        for job in jobs
        if is_debounced(job.key) and (stamp := uniqueness.stamp_of(job.key))
        if stamp.may_be_late or job.attempts
    ]


def outdated(store: Results, jobs: Sequence[Reserved]) -> set[str]:
    """Given `doubtful` jobs, return the ids of those for whose key a later dispatch has run."""
    found: set[str] = set()
    for queue, own in by_queue(jobs).items():
        ids = [_result_id(job.key) for job in own]
        stamps = {each.id: _stamp_in(each.value) for each in store.read_results(ids, queue)}
        for job, id in zip(own, ids, strict=True):
            if uniqueness.dispatched_at(job.key) < stamps.get(id, 0):
                found.add(job.id)
    return found


def _result_id(key: str) -> str:
    return derived_id(LAST_RUN, uniqueness.name_of(key))


def _stamp_in(value: bytes) -> int:
    kept = results.decode(value)
    return int(kept.value.json) if kept and kept.value.json.isdigit() else 0
