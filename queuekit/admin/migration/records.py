"""Converts and deletes the records of format 1. Cron ticks, metrics and pauses need no change."""

import time
from collections import defaultdict
from contextlib import suppress

import msgspec

from queuekit.admin.migration import format1 as old
from queuekit.admin.migration import paging
from queuekit.admin.migration.batches import Batches, Cause, Incomplete, read_counts, summary_of
from queuekit.admin.migration.run import Run
from queuekit.contracts import Envelope, Result, Write
from queuekit.contracts.batching import chunks
from queuekit.contracts.workflow import BATCH
from queuekit.lifecycle import cancelling
from queuekit.lifecycle.batches import KEPT_FOR
from queuekit.lifecycle.results import Kept, Value
from queuekit.lifecycle.settler import Settler

_ANY_QUEUE = "default"
"""A result is kept under a queue, and format 1 does not say which one a closed batch had."""


def convert_results(run: Run) -> None:
    for page in paging.records(run.store, old.RESULT):
        kept = defaultdict(list)
        for id, record in page.items():
            result = run.decode(record.value, old.Result, f"The result of {id}")
            if result and (seconds := result.kept_for - record.age) > 0:
                value = Value(result.value, "" if result.value else result.error)
                new = Kept(result.name, result.queue, result.state, value)
                kept[result.queue].append(new.as_result(id, seconds))
        for queue, own in kept.items():
            paging.keep(run.store, queue, own)
            run.count("result", len(own))
        paging.delete_records(run.store, old.RESULT, page)
        run.advance(0)


def undo_removals(run: Run) -> None:
    """A cancellation that died halfway has deleted jobs, and not told their batches or handles.

    Each such job is stored again as a cancelled one, and then ends in the ordinary way.
    """
    store = run.store
    for page in paging.records(store, old.REMOVAL):
        for key, record in page.items():
            removed = run.decode(record.value, list[old.Removed], f"The record {key}") or []
            for some in chunks(removed):
                ids = [each.id for each in some]
                known = run.have_run(ids) | {job.id for job in store.find(ids, small=True)}
                known.update(id for id in ids if store.read_results([id]))
                if jobs := [_stored_again(each) for each in some if each.id not in known]:
                    marks = [Write(old.COMMAND, old.CANCEL + job.id, b"job", None) for job in jobs]
                    store.write_records(marks)
                    paging.push(store, jobs)
            paging.delete_records(store, old.REMOVAL, [key])
            run.advance(0)


def _stored_again(job: old.Removed) -> Envelope:
    """One with headers of format 1 is marked as it is converted, so no worker ends it before."""
    headers = msgspec.json.encode(job.headers).decode()
    new = Envelope(job.id, job.result.queue, job.result.name, b"{}", headers)
    new.cancelled = not old.read_headers(headers)
    return new


def read_cancellations(run: Run) -> None:
    for page in paging.records(run.store, old.COMMAND):
        run.cancelled.update(k.removeprefix(old.CANCEL) for k in page if k.startswith(old.CANCEL))
        paging.delete_records(run.store, old.COMMAND, (k for k in page if old.CANCEL not in k))


def store_added_members(run: Run) -> None:
    """Unpack the openings of added parts, so that a batch's records name all its parts."""
    store = run.store
    for page in paging.jobs(store, old.OPENINGS, ("ready", "failed")):
        for job in page:
            opening = run.decode(job.payload, old.Opening, f"The opening of the batch {job.id}")
            if opening and opening.plan:
                continue
            if opening:
                paging.push(store, opening.jobs)
                store.write_record(old.PARTS + opening.batch, opening.part, b"", None)
            store.remove(job.queue, job.state, [job.id])
        run.advance(0)


def convert_batches(run: Run, batches: Batches) -> None:
    """Convert those that no stored member has led to, and delete the records of all."""
    store = run.store
    for page in paging.records(store, old.COUNTS):
        done, closed = [], []
        for id, record in page.items():
            with suppress(Incomplete):
                if (counts := read_counts(run, id, record)).closed:
                    closed.append(_closed(id, counts, KEPT_FOR - record.age))
                else:
                    batches.get(id, Cause(time.time() - record.age))
                if counts.added or not counts.closed:
                    paging.delete_kind(store, old.PARTS + id)
                done.append(id)
                run.advance(0)
        paging.keep(store, _ANY_QUEUE, closed)
        run.count("closed batch", len(closed))
        paging.delete_records(store, old.COUNTS, done)
    for kind in old.PLAN, old.MEMBER_STATES:
        for page in paging.records(store, kind):
            for keys in chunks(list(page)):
                ids = {key: key.partition(":")[0] for key in keys}
                needed = store.read_records(old.COUNTS, list(set(ids.values())))
                paging.delete_records(store, kind, (k for k in keys if ids[k] not in needed))
            run.advance(0)


def _closed(id: str, counts: old.Counts, seconds: float) -> Result:
    summary = summary_of(counts)
    value = Value(msgspec.json.encode(summary))
    state = "succeeded" if summary.state == "succeeded" else "cancelled"
    return Kept(BATCH, _ANY_QUEUE, state, value).as_result(id, max(seconds, 1))  # type: ignore[arg-type]


def cancel(run: Run, settler: Settler, *, is_complete: bool) -> None:
    """Unless all jobs have been taken in, a record stays if its job may be among the others."""
    for ids in chunks(sorted(run.cancelled - run.pending)):
        cancelled = [job.id for job in cancelling.cancel_ids(settler, ids)]
        run.count("cancellation", len(cancelled))
        done = ids if is_complete else cancelled
        paging.delete_records(run.store, old.COMMAND, (old.CANCEL + id for id in done))
        run.advance(0)
