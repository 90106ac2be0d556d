"""Starts, cancels or deletes a page of a workflow's jobs, for a batch or for a follow-up."""

from collections.abc import Sequence
from typing import Literal

from queuekit.contracts.batching import sized
from queuekit.contracts.spec import read_headers
from queuekit.contracts.workflow import Link, Span
from queuekit.lifecycle import batches, cancelling, moved, previous
from queuekit.lifecycle.results import Value
from queuekit.lifecycle.settler import Settler

Action = Literal["start", "cancel", "discard", "erase"]
"""Each is also the name of a field of `FollowUp`."""


def do(settler: Settler, action: Action, ids: Sequence[str], given: Value) -> list[Span]:
    """Apply an action to these jobs. It is safe to repeat.

    While a move is unfinished, this returns the jobs that it did not find, for a later try. `given`
    is the `PREVIOUS` value for the jobs that start, if they take one.
    """

    def work() -> set[str]:
        if action == "start":
            return _start(settler, ids, given)
        if action == "cancel":
            return set(ids).difference(job.id for job in cancelling.cancel_ids(settler, ids))
        return cancelling.discard(settler, ids, record=action == "discard")

    return _as_spans(sorted(moved.attempt(settler.store, work)))


def _as_spans(ids: Sequence[str]) -> list[Span]:
    spans: list[Span] = []
    for id in ids:
        if spans and spans[-1].id(spans[-1].size) == id:
            spans[-1] = Span(spans[-1].first, spans[-1].size + 1)
        else:
            spans.append(Span(id, 1))
    return spans


def _start(settler: Settler, ids: Sequence[str], given: Value) -> set[str]:
    found = settler.store.find(ids, small=True)
    signals = [
        previous.start_signal(
            Link(job.queue, job.id, bool(read_headers(job.headers).previous)), given
        )
        for job in found
        if batches.awaits_turn(job)
    ]
    signals.sort(key=lambda each: each.id)
    missed = set(ids).difference(job.id for job in found)
    for some in sized(signals, [len(each.value) for each in signals]):
        missed |= settler.store.signal(some).absent
    return missed
