"""Reads batches from a store."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from queuekit.contracts import Backend, Reserved, Result, Signal, StoredJob
from queuekit.contracts.queues import main_queue
from queuekit.contracts.spec import read_headers
from queuekit.contracts.workflow import BATCH, Place
from queuekit.lifecycle import batch_state, previous, results, retrying
from queuekit.lifecycle.batch_state import Outline, Plan, State, Summary
from queuekit.lifecycle.results import EndState, Kept, Value

KEPT_FOR = 7 * 86400.0
"""Seconds for which a batch stays readable once it can change no more."""

_MOST_SPANS = 200
DAMAGED = Summary("failed", 0, 0, 0, 0)


class OpenBatch(NamedTuple):
    """A batch whose job is stored, with all the signals that have reached it."""

    job: StoredJob
    plan: Plan
    state: State

    @property
    def summary(self) -> Summary:
        summary = self.state.summary(self.plan)
        if self.job.state == "failed":
            summary.state, summary.error = "failed", retrying.error_of(self.job)
        elif awaits_turn(self.job):
            summary.state = "cancelled" if self.job.cancelled else "waiting"
        return summary


def awaits_turn(job: StoredJob) -> bool:
    """Whether it is a job of a workflow that waits for the one before it."""
    is_unstarted = job.state == "waiting" and not job.attempts
    return is_unstarted and read_headers(job.headers).place is not None


def read_signals(store: Backend, queue: str, ids: Sequence[str]) -> dict[str, list[Signal]]:
    """By id, the stored signals of these batches.

    A scan of several pages can see a member's end and miss what that member added just before it,
    so that the batch would end too early. A second scan is sure to see such an addition.
    """
    page = store.read_signals(queue, ids)
    found = page.items
    if page.cursor is not None:
        found = [*found, *previous.stored_signals(store, queue, ids, page.cursor)]
        found += filter(batch_state.is_addition, previous.stored_signals(store, queue, ids))
    by_name: dict[str, dict[str, Signal]] = {id: {} for id in ids}
    for signal in found:
        by_name[signal.id][signal.name] = signal
    return {id: list(own.values()) for id, own in by_name.items()}


def load(store: Backend, jobs: Sequence[StoredJob]) -> dict[str, OpenBatch]:
    """Load these batches, which must share a queue, and return them by id. Skip damaged ones."""
    signals = read_signals(store, jobs[0].queue, [job.id for job in jobs]) if jobs else {}
    found = {}
    for job in jobs:
        try:
            plan = plan_of(store, job)
            state = batch_state.stored_state(plan, job.attempts, signals[job.id])
            if job.cancelled:
                state.cancel()
            state.apply(plan, signals[job.id])
        except batch_state.DAMAGE:
            continue
        found[job.id] = OpenBatch(job, plan, state)
    return found


def plan_of(store: Backend, job: StoredJob) -> Plan:
    """Decode a batch's plan. If the job was read without its payload, fetch that first."""
    whole = [job] if job.payload else store.find([job.id])
    return batch_state.read_plan(whole[0].payload if whole else b"")


def summary(store: Backend, id: str) -> Summary | None:
    """Return the summary of an open or closed batch, or None if there is no such batch."""
    jobs = [job for job in store.find([id], small=True) if job.name == BATCH]
    batch = load(store, jobs[:1]).get(id)
    # If it has closed since it was found, its signals were gone. Its result is then there.
    if closed := summary_in(results.read(store, id, main_queue(jobs[0].queue) if jobs else None)):
        return closed
    return batch.summary if batch else DAMAGED if jobs else None


def summary_in(kept: Kept | None) -> Summary | None:
    if kept is None or kept.name != BATCH:
        return None
    return msgspec.json.decode(kept.value.json, type=Summary)


def outline(job: Reserved | StoredJob, plan: Plan) -> Outline | None:
    """Return where the batch's jobs were, or None if that would take too many spans to say.

    Only a migration makes such a batch, because other batches have consecutive ids.
    """
    place = read_headers(job.headers).place or Place()
    spans = len(plan.members.heads) + len(plan.members.jobs) + len(place.later)
    return Outline(plan.members, plan.callbacks, place) if spans <= _MOST_SPANS else None


def as_result(job: Reserved | StoredJob, state: EndState, summary: Summary) -> Result:
    value = Value(msgspec.json.encode(summary))
    return Kept(BATCH, main_queue(job.queue), state, value).as_result(job.id, KEPT_FOR)
