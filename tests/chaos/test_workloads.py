"""The workloads' checks notice what they are there for."""

from types import SimpleNamespace

import pytest

from tests.chaos.ledger import NOTED, Entry
from tests.chaos.plans import Batch, Chain, Step, digest
from tests.chaos.workflow_audit import Observed, check_workflow
from tests.chaos.workloads import groups


@pytest.mark.parametrize(
    ("story", "problem"),
    [
        ("unique began 1, unique ended 1, unique began 2, unique ended 2", None),
        ("unique began 1, unique began 2, unique ended 1, unique ended 2", "2 unique jobs"),
        ("ordered began 2, ordered ended 2, ordered began 1, ordered ended 1", "ran as [2, 1]"),
    ],
)
def test_keys_and_groups(story, problem):
    notes = [note.rsplit(" ", 1) for note in story.split(", ")]

    def about(topic):
        return [Entry(NOTED, job=int(n), time=at) for at, (t, n) in enumerate(notes) if t == topic]

    def first_noted(topic):
        return {entry.job: entry.time for entry in about(topic)}

    found = groups.check(SimpleNamespace(failed=[], notes=about, first_noted=first_noted))
    assert [problem in each for each in found] == [True] * bool(problem)


NAMES = ("first", "member", "added", "then", "catch", "finally_", "last")
STEPS = {name: Step(number, "default") for number, name in enumerate(NAMES)}
STEPS["member"].adds, STEPS["added"].is_added = [STEPS["added"]], True
STEPS["last"].takes_value = True
CALLBACKS = {name: STEPS[name] for name in ("then", "catch", "finally_")}
ROOT = Chain([STEPS["first"], Batch([STEPS["member"]], CALLBACKS), STEPS["last"]])
VALUES = [STEPS["member"].value(None), 0]
WHOLE = "first member added then finally_ last"


def problems(story, cancelled_at=None, values=VALUES):
    """The story has the steps in the order of their ends, each with its state unless it has
    succeeded. The nth runs from the time n until half a second later, unless it is cancelled."""
    seen = Observed()
    for at, word in enumerate(story.split()):
        name, _, state = word.partition(":")
        number = STEPS[name].number
        seen.states[number] = state or "succeeded"
        if state != "cancelled":
            seen.starts[number] = [(at, digest(values if name == "last" else None))]
            seen.ended[number] = at + 0.5
    return check_workflow(ROOT, seen, cancelled_at is not None, cancelled_at)


def test_workflows_that_keep_the_rules_pass():
    assert not problems(WHOLE)
    assert not problems("first member:failed catch finally_ last:cancelled")
    assert not problems("first member:cancelled finally_ last:cancelled", cancelled_at=0.7)


@pytest.mark.parametrize(
    ("story", "cancelled_at", "problem"),
    [
        ("first member added then finally_", None, "6 was lost"),
        ("first member added finally_ last", None, "3 was lost"),
        ("first member finally_", None, "2 was lost"),
        ("first member:failed finally_ last:cancelled", None, "4 was lost"),
        ("first member added then last", 9, "5 was lost"),
        ("member first added then finally_ last", None, "1 began before its turn"),
        ("first member then added finally_ last", None, "3 began before its turn"),
        (f"{WHOLE} catch", None, "4 ran, although its turn never came"),
        ("first member:failed catch finally_ last", None, "6 ran, although its turn never came"),
        ("first member added then finally_ last:cancelled", None, "6 was cancelled without"),
        (WHOLE, 2.2, "2 succeeded, although it ended after cancel()"),
        (WHOLE, 2.2, "3 started, although its turn came after cancel()"),
    ],
)
def test_a_workflow_that_breaks_a_rule_is_reported(story, cancelled_at, problem):
    assert any(problem in found for found in problems(story, cancelled_at))


def test_a_wrong_value_is_reported():
    (found,) = problems(WHOLE, values=VALUES[:1])
    assert "6 was given another value" in found
