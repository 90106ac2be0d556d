"""One run of a batch's job: it counts its members' ends, and starts whatever that makes due."""

import logging
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from queuekit.contracts import BATCH_JOBS, Attempts, Outcome, Reserved, Signal, Wait
from queuekit.contracts.spec import read_headers
from queuekit.contracts.workflow import Link, Place, split_spans
from queuekit.history.finished import Finished
from queuekit.lifecycle import batch_state, batches, once, previous, tasks
from queuekit.lifecycle.batch_state import FULL_WEIGHT, STARTED, STATE, Plan, State, Task
from queuekit.lifecycle.changes import Changes
from queuekit.lifecycle.follow_ups import FollowUp
from queuekit.lifecycle.settler import Settler

log = logging.getLogger("queuekit")

_PAGES_A_RUN = 5
"""One run handles at most this many pages of jobs, and then yields to other side jobs."""


def run(settler: Settler, job: Reserved, signals: Sequence[Signal]) -> None:
    """Run a reserved batch once, and settle it. `signals` must be all of its stored signals."""
    try:
        changes = _changes(settler, job, signals)
    except batch_state.DAMAGE as error:
        log.error("The batch %s is corrupt, and its callbacks will not run: %s", job.id, error)
        changes = Changes(job.queue)
        changes.outcomes.append(Outcome(job, "fail", Attempts(error=f"Corrupt batch: {error}")))
        changes.follow(_place(job), "failed")
    if changes.write(settler.store, settler.pack).cancelled:
        run(settler, replace(job, cancelled=True), signals)


def _changes(settler: Settler, job: Reserved, signals: Sequence[Signal]) -> Changes:
    plan = batch_state.read_plan(job.payload)
    state = batch_state.stored_state(plan, job.attempts, signals)
    if job.cancelled:
        state.cancel()
    new = [each for each in signals if each.name != STATE]
    # This run may start members, so their value must not be left among the unread signals.
    new.sort(key=lambda each: (each.name != previous.SIGNAL, each.name))
    read = new[: BATCH_JOBS - 1]
    additions = batch_state.additions_in(read)
    for addition in additions:
        once.push(settler.store, addition.jobs)
    # Whoever has cancelled the batch since its reserve could not yet find these jobs to mark them.
    if additions and any(each.cancelled for each in settler.store.find([job.id], small=True)):
        state.cancel()
    state.apply(plan, read)
    changes = Changes(job.queue)
    changes.consumed = [(job.id, name) for name in (STATE, *(each.name for each in read))]
    # A part that is announced among the unread signals would make an end premature.
    is_up_to_date = len(read) == len(new)
    if is_up_to_date:
        _start_what_is_due(changes, job, plan, state)
    _do_tasks(settler, changes, state)
    if is_up_to_date and state.is_final and not state.tasks:
        _close(changes, job, plan, state)
        return changes
    changes.signals.append(state.as_signal(Link(job.queue, job.id)))
    if state.tasks or not is_up_to_date:
        changes.outcomes.append(Outcome(job, "release", STARTED, delay=0))
    else:
        wait = Wait(min(max(state.pending, 1), FULL_WEIGHT))
        changes.outcomes.append(Outcome(job, "wait", STARTED, wait=wait))
    return changes


def _start_what_is_due(changes: Changes, job: Reserved, plan: Plan, state: State) -> None:
    """Add the signals that start the due callbacks and the step after the batch.

    They are part of the batch's settlement, so a cancellation that comes first stops them.
    """
    due = state.due(plan)
    value = state.value(plan) if "succeeded" in due else previous.NONE
    for name, branch in plan.callbacks.items():
        if name in due:
            changes.signals.append(previous.start_signal(branch.head, value))
    if (verdict := state.verdict(plan)) and verdict in due:
        changes.follow(_place(job), verdict, value)
    state.done += due
    if state.is_final and "closing" not in state.done:
        state.done.append("closing")
        unused = (branch for name, branch in plan.callbacks.items() if name not in state.done)
        state.tasks += [Task("erase", branch.jobs) for branch in unused]


def _do_tasks(settler: Settler, changes: Changes, state: State) -> None:
    """Start, cancel or delete the next pages of the batch's jobs.

    This writes to the store at once, before the batch is settled. It is safe to repeat if that
    settlement fails.
    """
    room = _PAGES_A_RUN * BATCH_JOBS
    while state.tasks and room > 0:
        action, spans = state.tasks[0].action, list(state.tasks.pop(0).jobs)
        while state.tasks and state.tasks[0].action == action and len(spans) < BATCH_JOBS:
            spans += state.tasks.pop(0).jobs
        ids, left = split_spans(spans, BATCH_JOBS)
        state.tasks[:0] = [Task(action, left)] if left else []
        room -= BATCH_JOBS
        if missed := tasks.do(settler, action, ids, state.given):
            changes.follow_ups.append(replace(FollowUp(given=state.given), **{action: missed}))


def _close(changes: Changes, job: Reserved, plan: Plan, state: State) -> None:
    """Add the changes that delete a finished batch, and keep its summary as a result."""
    verdict, summary = state.verdict(plan), state.summary(plan)
    assert verdict
    summary.outline = batches.outline(job, plan)
    if verdict == "failed":
        changes.follow(_place(job), "forgotten")
    changes.done.append(job)
    changes.results.append(batches.as_result(job, verdict, summary))
    record = replace(job, payload=msgspec.json.encode(summary), attempts=None)
    changes.finished.append(
        Finished("succeeded" if verdict == "succeeded" else "cancelled", [record])
    )


def _place(job: Reserved) -> Place:
    return read_headers(job.headers).place or Place()
