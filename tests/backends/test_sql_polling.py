"""A poller's rest after each poll, on a clock that only the polls and the rests move."""

from types import SimpleNamespace

import pytest

from queuekit.contracts import Survey
from queuekit_sql import waking


@pytest.mark.parametrize(("poll", "rest"), [(0.001, 0.125), (0.05, 1.0), (1.0, 2.0)])
def test_slow_polls_become_rare(monkeypatch, poll, rest):
    now, polls = [0.0], []

    def sleep(seconds):
        now[0] += seconds

    def survey():
        polls.append(now[0])
        sleep(poll)
        return Survey({}, set(), {}, {})

    monkeypatch.setattr(waking, "time", SimpleNamespace(sleep=sleep, monotonic=lambda: now[0]))
    poller = waking.Poller(survey)
    while len(polls) < 20:
        assert poller.wait(0.5) == set()
    assert polls[-1] - polls[-2] == pytest.approx(poll + rest, abs=0.13 if rest > 0.5 else 1e-6)
