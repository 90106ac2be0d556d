"""The flow workload's checks notice what they are there for."""

from types import SimpleNamespace

import pytest

from tests.chaos.ledger import NOTED, Entry
from tests.chaos.workloads import flow

A_BATCH = "batch 1, first ended 0, second began 0, second ended 0, added ended 0, added ended 1"


def problems(story):
    notes = [note.rsplit(" ", 1) for note in story.split(", ")]

    def about(topic):
        return [Entry(NOTED, job=int(n), time=at) for at, (t, n) in enumerate(notes) if t == topic]

    return list(flow.check(SimpleNamespace(failed=[], notes=about)))


def test_a_faultless_story_passes():
    assert not problems(f"{A_BATCH}, then began 0, finally began 0, unique began 1, unique ended 1")


@pytest.mark.parametrize(
    ("story", "problem"),
    [
        ("unique began 1, unique began 2, unique ended 1, unique ended 2", "2 unique jobs"),
        ("ordered began 2, ordered ended 2, ordered began 1, ordered ended 1", "ran as [2, 1]"),
        ("second began 0, first ended 0", "before the first had ended"),
        (f"then began 0, {A_BATCH}, finally began 0", "before its members had ended"),
        (f"{A_BATCH}, finally began 0", "never succeeded"),
        (f"{A_BATCH}, then began 0", "never ended"),
    ],
)
def test_a_breach_is_reported(story, problem):
    (found,) = problems(story)
    assert problem in found
