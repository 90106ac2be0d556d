"""Nested workflows across queues, with values, callbacks, failures and added members.

Some are too large for one write, and some are cancelled under way. `plans.py` makes them up, and
`workflow_audit.py` has the rules that they must keep.
"""

import asyncio
import itertools
import json
import os
from time import monotonic
from typing import Any

from queuekit import PREVIOUS, Fail, batch, chain, current_batch, job
from tests.chaos import ledger
from tests.chaos.plans import DIGEST_BITS, STEP_BITS, Chain, Node, Step, digest, plan_of
from tests.chaos.workflow_audit import Observed, check_workflow

_PLANNED_FAILURE = "as planned"
_JOBS_A_WORKFLOW = 25
_serials = itertools.count()
_to_cancel: list[tuple[float, int, Any]] = []


@job(backoff=0.2, max_attempts=100)  # Adding members raises for as long as the store is away.
async def run_step(step: int, given: Any = None, padding: str = "") -> int:
    with ledger.run():
        plan = plan_of(step >> STEP_BITS)
        own = plan.steps[step]
        ledger.note("step began", step << DIGEST_BITS | digest(given))
        if plan.cancel_after is not None:
            await asyncio.sleep(0.02)
        if own.adds:
            await current_batch().aadd([_build(member) for member in own.adds])
        ledger.note("step ended", step)
        if own.fails:
            raise Fail(_PLANNED_FAILURE)
        return own.value(given)


def _build(node: Node) -> Any:
    if isinstance(node, Step):
        given = PREVIOUS if node.takes_value else None
        return run_step.options(queue=node.queue).bind(node.number, given, "x" * node.padding)
    if isinstance(node, Chain):
        return chain(*map(_build, node.steps))
    callbacks = {name: _build(step) for name, step in node.callbacks.items()}
    return batch(map(_build, node.members), allow_failures=node.allow_failures, **callbacks)


def produce(sender, random, count: int) -> None:
    # At most one a round, because these jobs cost far more than plain ones.
    if random.random() < count / _JOBS_A_WORKFLOW:
        number = (os.getpid() & 0xFFFF) << 16 | next(_serials) & 0xFFFF
        plan = plan_of(number)
        ledger.note("workflow planned", number)
        handle = sender.workflow(_build(plan.root))
        ledger.note("workflow accepted", number)
        if plan.cancel_after is not None:
            _to_cancel.append((monotonic() + plan.cancel_after, number, handle))
    _to_cancel.sort(reverse=True)
    while _to_cancel and _to_cancel[-1][0] <= monotonic():
        _, number, handle = _to_cancel.pop()
        ledger.note("cancel called", number)
        if sender.cancel(handle):
            ledger.note("cancel returned true", number)


def check(evidence):
    seen = Observed(evidence.first_noted("step ended"))
    # A chain that was sent again can have two records, and has then succeeded the first time.
    for step, states in evidence.states.items():
        seen.states[step] = "succeeded" if "succeeded" in states else states[0]
    for failed in (each for each in evidence.failed if each.name == run_step.name):
        seen.states.setdefault(json.loads(failed.payload)["step"], "failed")
        error = failed.attempts.error
        if _PLANNED_FAILURE not in error and not error.startswith("Crashed"):
            yield f"{failed.name} {failed.id} was failed by: {error}"
    for entry in evidence.notes("step began"):
        step, given = divmod(entry.job, 1 << DIGEST_BITS)
        seen.starts.setdefault(step, []).append((entry.time, given))
    accepted, called, cancelled = map(
        evidence.first_noted, ("workflow accepted", "cancel called", "cancel returned true")
    )
    for number in evidence.first_noted("workflow planned"):
        plan = plan_of(number)
        # If its producer was killed in the dispatch, it is stored whole or not at all.
        if number in accepted or any(n in seen.states or n in seen.starts for n in plan.steps):
            yield from check_workflow(plan.root, seen, number in called, cancelled.get(number))
