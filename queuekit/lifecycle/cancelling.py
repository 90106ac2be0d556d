"""Cancels jobs, and deletes those that will never run.

A job is cancelled once the store has marked it, because no settlement can overlook that mark.
Whoever then holds the job ends it: the caller if it is idle, or else its worker. A later step of a
chain is only marked, and is ended when its turn comes. So only the current step ever reports how
the chain has ended.
"""

from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from functools import partial

from queuekit.contracts import BATCH_JOBS, Backend, Signal, State, StoredJob
from queuekit.contracts.batching import by_queue
from queuekit.contracts.queues import is_internal, is_side_queue
from queuekit.contracts.spec import read_headers
from queuekit.contracts.workflow import BATCH, Span, pages
from queuekit.history.finished import Finished
from queuekit.lifecycle import batch_state, batches, moved
from queuekit.lifecycle.batch_state import Summary
from queuekit.lifecycle.changes import Changes
from queuekit.lifecycle.durable import events, saved
from queuekit.lifecycle.ends import Ends
from queuekit.lifecycle.results import Value
from queuekit.lifecycle.settler import Settler

UNFINISHED: tuple[State, ...] = ("ready", "delayed", "waiting", "running")


def cancel_ids(settler: Settler, ids: Sequence[str], *, terminate: bool = False) -> list[StoredJob]:
    """Cancel up to `BATCH_JOBS` jobs and batches, and return those that were unfinished."""
    return cancel(settler, _find(settler.store, ids), terminate=terminate)


def cancel(
    settler: Settler,
    jobs: Sequence[StoredJob],
    states: Collection[State] = UNFINISHED,
    *,
    terminate: bool = False,
) -> list[StoredJob]:
    """Cancel those of the jobs that are still in one of these states, and return them."""
    store = settler.store
    # A job that was cancelled in an outbox stays out its delay, to keep other copies of it out.
    jobs = [job for job in jobs if not (job.cancelled and job.state == "delayed")]
    marked = _mark(store, jobs, states, terminate)
    in_turn = [job for job in marked if not batches.awaits_turn(job)]
    _cancel_calls_and_waits(settler, in_turn, terminate)
    if idle := [job for job in in_turn if job.state != "running" and job.name != BATCH]:
        for changes in settler.settle(Ends([Finished("cancelled", idle)])).written:
            _discard_later_steps(settler, changes)
    for queue, own in by_queue(job for job in in_turn if job.name == BATCH).items():
        store.signal([Signal(queue, job.id) for job in own])
        # A batch that wakes cancels its members too, but none may start once this has returned.
        for batch in batches.load(store, own).values():
            members = batch.state.unfinished_jobs() if batch.state.cancelled else []
            for ids in pages(members, BATCH_JOBS):
                cancel_ids(settler, ids, terminate=terminate)
    return marked


def _cancel_calls_and_waits(settler: Settler, jobs: Sequence[StoredJob], terminate: bool) -> None:
    """Cancel the jobs that these durable jobs have called, and stop listening for their events.

    The settlement of a cancelled job cancels its calls too, in case this process dies first.
    """
    begun = {j.id: j for j in jobs if j.name != BATCH and (j.attempts or j.state == "running")}
    progress = saved.progress_of(settler.store, list(begun.values()))
    for ids in pages(
        (span for each in progress.values() for span in each.open_calls()), BATCH_JOBS
    ):
        cancel_ids(settler, ids, terminate=terminate)
    listeners = [
        events.Listener(begun[id].queue, id, wait.name)
        for id, each in progress.items()
        for wait in each.open_waits()
    ]
    events.stop_listening(settler.store, listeners)


def cancel_batch(settler: Settler, id: str, *, terminate: bool = False) -> bool:
    """Cancel a batch. Return whether it was unfinished, and is now sure not to succeed."""
    before = batches.summary(settler.store, id)
    if before is None or before.state not in UNFINISHED:
        return False
    if not cancel_ids(settler, [id], terminate=terminate):
        return False
    after = batches.summary(settler.store, id)  # Its last member may have ended just in time.
    return after is not None and (after.cancelling or after.state == "cancelled")


def forget(settler: Settler, jobs: Sequence[StoredJob]) -> set[str]:
    """Delete those of the jobs that are failed, tell their workflows, and return their ids."""
    store, forgotten = settler.store, set()
    for queue, own in by_queue(jobs).items():
        alone = {job.id for job in own if not read_headers(job.headers).place}
        forgotten |= store.remove(queue, "failed", list(alone)) if alone else set()
        # The mark makes sure that a job which is retried meanwhile ends as cancelled.
        linked = _mark(store, [job for job in own if job.id not in alone], ["failed"])
        while linked:
            changes = Changes(queue)
            for job in linked:
                changes.removed.append(job.id)
                if place := read_headers(job.headers).place:
                    changes.follow(place, "forgotten")
                changes.discard += _inside(store, job)
            if not (conflicts := changes.write(store, settler.pack)):
                forgotten.update(changes.removed)
                _discard_later_steps(settler, changes)
                break
            linked = [job for job in linked if job.id not in conflicts.stale]
    return forgotten


def discard(settler: Settler, ids: Sequence[str], *, record: bool) -> set[str]:
    """Delete up to `BATCH_JOBS` jobs that will never have their turn. Nothing follows from them.

    With `record`, they count as cancelled. The callbacks of the batches among them go first,
    because only their batches know of them. Returns the ids of those that it has not deleted.
    """
    store, missed = settler.store, set(ids)
    for queue, jobs in by_queue(_find(store, ids)).items():
        jobs = [job for job in jobs if _discard_callbacks(settler, job)]
        while jobs := [job for job in jobs if job.state != "running"]:
            changes = Changes(queue)
            changes.removed = [job.id for job in jobs]
            if record:
                _record_cancelled(settler, changes, jobs)
            if not (conflicts := changes.write(store, settler.pack)):
                missed.difference_update(changes.removed)
                break
            jobs = [job for job in jobs if job.id not in conflicts.stale]
    return missed


def _discard_callbacks(settler: Settler, job: StoredJob) -> bool:
    """Delete the callbacks of a batch, and return whether all of them are gone.

    During a move, some may be in another store. The batch must then stay, for a later try.
    """
    erasures = (
        partial(discard, settler, ids, record=False)
        for ids in pages(_callbacks(settler.store, job), BATCH_JOBS)
    )
    return not any(moved.attempt(settler.store, each) for each in erasures)


def _record_cancelled(settler: Settler, changes: Changes, jobs: Sequence[StoredJob]) -> None:
    if plain := [job for job in jobs if job.name != BATCH]:
        changes.finished.append(Finished("cancelled", plain))
    for job in plain:
        settler.keep(changes, job, read_headers(job.headers), "cancelled", Value(b""))
    for job in (job for job in jobs if job.name == BATCH):
        with suppress(*batch_state.DAMAGE):
            plan = batches.plan_of(settler.store, job)
            size = plan.members.size
            summary = Summary("cancelled", size, 0, 0, size, plan.names, plan.dispatched_at)
            summary.outline = batches.outline(job, plan)
            changes.results.append(batches.as_result(job, "cancelled", summary))


def _discard_later_steps(settler: Settler, changes: Changes) -> None:
    """Do at once what the write has left to a follow-up, so that it needs no worker."""
    if follow_up := changes.discarding:
        for ids in pages(changes.discard, BATCH_JOBS):
            if moved.attempt(settler.store, partial(discard, settler, ids, record=True)):
                return  # The follow-up stays for the steps that are in another store.
        settler.store.remove(follow_up.queue, "ready", [follow_up.id])


def _callbacks(store: Backend, job: StoredJob) -> list[Span]:
    """The jobs of a batch's callbacks. Any other job has none."""
    if job.name == BATCH:
        with suppress(*batch_state.DAMAGE):
            branches = batches.plan_of(store, job).callbacks.values()
            return [span for branch in branches for span in branch.jobs]
    return []


def _inside(store: Backend, job: StoredJob) -> list[Span]:
    """The jobs of a batch's members and callbacks."""
    if job.name == BATCH:
        with suppress(*batch_state.DAMAGE):
            return [*batches.plan_of(store, job).members.jobs, *_callbacks(store, job)]
    return []


def _mark(
    store: Backend, jobs: Iterable[StoredJob], states: Collection[State], terminate: bool = False
) -> list[StoredJob]:
    return [
        marked
        for queue, own in by_queue(jobs).items()
        for marked in store.cancel(queue, [job.id for job in own], states, terminate=terminate)
    ]


def _find(store: Backend, ids: Sequence[str]) -> list[StoredJob]:
    """Find jobs by id, leaving out outbox rows, which have the ids of the jobs inside them."""
    found = store.find(ids, small=True)
    return [job for job in found if is_side_queue(job.queue) or not is_internal(job.queue)]
