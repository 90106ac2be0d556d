"""Follows a workflow's plan, and compares what each step should have done with what it did."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from tests.chaos.plans import Batch, Chain, Node, Step, digest


@dataclass
class Observed:
    """What the ledger, the history and the failed jobs say of each step, by its number."""

    ended: dict[int, float] = field(default_factory=dict)
    """When a run first came to its end."""
    states: dict[int, str] = field(default_factory=dict)
    starts: dict[int, list[tuple[float, int]]] = field(default_factory=dict)
    """For each run, when it began and the digest of the value that it was given."""


class _End(NamedTuple):
    """How a part of a workflow has ended. The next part has its turn only after a success."""

    state: str
    value: object = None
    at: float = -math.inf
    """It cannot have ended before this."""


_START, _NO_TURN = _End("succeeded"), _End("cancelled")


def check_workflow(
    root: Node, seen: Observed, cancel_called: bool, cancelled_at: float | None
) -> list[str]:
    """`cancelled_at` is when `cancel()` returned true. A call that was cut short, or that returned
    false after such a call, may have cancelled the workflow too."""
    audit = _Audit(root, seen, cancel_called, math.inf if cancelled_at is None else cancelled_at)
    audit.visit(root, _START, [])
    return audit.problems


class _Audit:
    def __init__(
        self, root: Node, seen: Observed, cancel_called: bool, cancelled_at: float
    ) -> None:
        self.problems: list[str] = []
        self._root, self._seen = root, seen
        self._cancel_called, self._cancelled_at = cancel_called, cancelled_at
        self._started = 0
        """How many of the steps so far have run."""

    def visit(self, node: Node, before: _End, added: list[_End]) -> _End:
        """The ends of the members that it adds to the batch around it are appended to `added`."""
        if isinstance(node, Batch):
            return self._batch(node, before)
        if isinstance(node, Chain):
            for step in node.steps:
                end = self.visit(step, before, added)
                before = end if before.state == "succeeded" else before
            return before
        end = self._step(node, before)
        if end.state == "succeeded" and end.at > self._cancelled_at:
            self._report(node, "succeeded, although it ended after cancel() had returned true")
        self._refuse_start_after_cancel(node, before)
        began = min(self._seen.starts.get(node.number, [(math.inf, 0)]))[0]
        # A step that did not succeed may or may not have come to add its members.
        if end.state == "succeeded" or any(map(self._is_known, node.adds)):
            added += [self.visit(each, _End("succeeded", None, began), []) for each in node.adds]
        return end

    def _step(self, step: Step, before: _End, *, may_be_absent: bool = False) -> _End:
        state, starts = self._seen.states.get(step.number), self._seen.starts.get(step.number, [])
        given = before.value if step.takes_value else None
        self._started += bool(starts)
        if state is None and (starts or not may_be_absent):
            self._report(step, "was lost")
        if before.state != "succeeded":
            if starts or state not in ("cancelled", None):
                self._report(step, "ran, although its turn never came")
            return _NO_TURN
        if any(at < before.at for at, _ in starts):
            self._report(step, "began before its turn")
        if any(got != digest(given) for _, got in starts):
            self._report(step, f"was given another value than {given}")
        if state == "cancelled" and not self._cancel_called:
            self._report(step, "was cancelled without a cause")
        if state == "succeeded":
            return _End(state, step.value(given), self._seen.ended.get(step.number, math.inf))
        return _End(state or "cancelled", None, before.at)

    def _batch(self, batch: Batch, before: _End) -> _End:
        started, added = self._started, []
        ends = [self.visit(member, before, added) for member in batch.members] + added
        states, at = {end.state for end in ends}, max(end.at for end in ends)
        if before.state != "succeeded":
            end, states = _NO_TURN, set()
        elif "failed" in states and not batch.allow_failures:
            end = _End("failed", None, at)
        elif "cancelled" in states or (batch is self._root and self._cancelled_at < math.inf):
            end = _End("cancelled", None, at)
        else:
            end = _End("succeeded", [each.value for each in ends], at)
        failures = [each.at for each in ends if each.state == "failed" and states]
        turns = {
            "then": end,
            "catch": _End("succeeded", None, min(failures)) if failures else _NO_TURN,
            "finally_": _End("succeeded", None, at) if states else _NO_TURN,
        }
        # After a cancellation, a batch whose members never ran may not have had its turn.
        had_turn = batch is self._root or self._started > started
        for name, step in batch.callbacks.items():
            is_sure = not self._cancel_called or (name == "finally_" and had_turn)
            is_due = turns[name].state == "succeeded" and is_sure
            self._step(step, turns[name], may_be_absent=not is_due)
            if self._seen.states.get(step.number) == "cancelled":
                self._report(step, "is a callback, and was cancelled")
            if name == "then":
                self._refuse_start_after_cancel(step, end)
        return end

    def _refuse_start_after_cancel(self, step: Step, before: _End) -> None:
        """A step whose turn had come by then may be prefetched, and can still start."""
        if before.at > self._cancelled_at and step.number in self._seen.starts:
            self._report(step, "started, although its turn came after cancel() had returned true")

    def _is_known(self, added: Node) -> bool:
        first = added.steps[0] if isinstance(added, Chain) else added
        return first.number in self._seen.states or first.number in self._seen.starts

    def _report(self, step: Step, problem: str) -> None:
        self.problems.append(f"Step {step.number:x} {problem}.")
