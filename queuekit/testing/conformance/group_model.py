"""Random operations on jobs with keys and groups.

The order among groups is a backend's own, so a reserve is repeated until nothing is left, and only
then compared with the model's.
"""

import math
import time
from collections.abc import Sequence
from itertools import count
from typing import Any

from hypothesis import strategies as st
from hypothesis.stateful import initialize, precondition, rule
from msgspec.structs import replace

from queuekit.contracts import (
    BATCH_JOBS,
    Backend,
    Conflicts,
    Outcome,
    Reserved,
    Settlement,
    Signal,
    Wait,
)
from queuekit.contracts.grouping import Limits, group_text
from queuekit.memory import MemoryBackend
from queuekit.testing.conformance.model import (
    LETTERS,
    PLACEMENTS,
    SIDES,
    SOME_ATTEMPTS,
    SPANS,
    Machine,
    RandomRuns,
    explore,
    hours,
)
from queuekit.testing.conformance.steps import HOUR, exhaust, ids, job, limited, try_settle

_WINDOW = 3 * HOUR
_GROUPS = [
    limited("errors", errors=1, errors_seconds=_WINDOW),
    limited("ordered", concurrency=1, ordered=1),
    "",
    "free",
    limited("slots", concurrency=2),
    limited("rate", rate=3, rate_seconds=_WINDOW),
    group_text("all", Limits(1, 4, _WINDOW, 2, _WINDOW, 1)),
]
_KEYS = ["s1", "d1", "f1", "s2", "d2", "f2", "x1", "d1 5", "d1 3l", "d1 7lt", "d2 5l", "d2 3lt"]
_fields = st.fixed_dictionaries(
    {
        "key": st.sampled_from([*[""] * 6, *_KEYS]),
        "group": st.integers(0, 2),
        "priority": st.sampled_from([0, 0, 0, 1, -1]),
        "payload": st.binary(max_size=2),
    }
)
_WAITING = [{"wait": Wait()}, {"wait": Wait(delay=2 * HOUR)}]
_pushes = st.dictionaries(
    st.tuples(st.sampled_from(LETTERS), SIDES),
    st.tuples(_fields, st.sampled_from([{}, {}, {}, *PLACEMENTS, *_WAITING])),
    min_size=4,
    max_size=8,
)


class _Model(MemoryBackend):
    """Has one token where the backend has several, which continue it after a "z"."""

    def renew(self, jobs: Sequence[Reserved], seconds: float) -> set[str]:
        return super().renew([_shortened(each) for each in jobs], seconds)

    def settle(self, settlement: Settlement) -> Conflicts:
        done = [_shortened(each) for each in settlement.done]
        outcomes = [replace(each, job=_shortened(each.job)) for each in settlement.outcomes]
        return super().settle(replace(settlement, done=done, outcomes=outcomes))


def _shortened(lease: Reserved) -> Reserved:
    """The model's clock is not the store's, but all the starts of a run lie in one window."""
    counted_until = lease.counted_until and time.time() + HOUR
    return replace(lease, token=lease.token.partition("z")[0], counted_until=counted_until)


def _by_group(jobs: list[Reserved]) -> list[Reserved]:
    alike = (replace(each, token="", counted_until=bool(each.counted_until)) for each in jobs)
    return sorted(alike, key=lambda each: each.group)


class _GroupMachine(Machine):
    def __init__(self, backend: Backend, run: int) -> None:
        super().__init__(backend, run)
        self.model = _Model(count(time.time(), 0.001).__next__)

    def compare_waits(self, actual: float | None, expected: float | None) -> None:
        """A survey may be early while a backend has changes that only a reserve takes in."""
        assert (math.inf if actual is None else round(actual / HOUR)) <= (
            math.inf if expected is None else round(expected / HOUR)
        )

    def with_group(self, fields: dict[str, Any]) -> dict[str, Any]:
        return fields | {"group": self.groups[fields["group"]]}

    @initialize(pushes=_pushes, seconds=SPANS, groups=st.permutations(_GROUPS))
    def start_with_work(self, pushes: Any, seconds: float, groups: list[str]) -> None:
        self.groups = groups[:3]  # With so few, the jobs of a run reach their limits.
        self.push(pushes)
        self.reserve(0, 2, 0, seconds)

    @rule(pushes=_pushes)
    def push(self, pushes: Any) -> None:
        jobs = [
            job(self.id(side, letter), self.queues[side], **self.with_group(fields), **place)
            for (letter, side), (fields, place) in sorted(pushes.items())
        ]
        self.agree(lambda store: store.push(jobs))

    @rule(side=SIDES, limit=st.sampled_from([1, 3, 9]), owner=st.integers(0, 1), seconds=SPANS)
    def reserve(self, side: int, limit: int, owner: int, seconds: float) -> None:
        queue, token = self.queues[side], f"{self.name}{owner}n{next(self.serial)}"
        actual = exhaust(self.backend, limit, queue, token + "z")
        expected = self.model.reserve(queue, BATCH_JOBS, token, HOUR)
        assert _by_group(actual.jobs) == _by_group(expected.jobs)
        ranks = {each.id: each.priority for each in self.model.find(self.ids(LETTERS))}
        assert [ranks[j.id] for j in actual.jobs] == [ranks[j.id] for j in expected.jobs]
        # A backend may also ask to be called when it can forget a group's window.
        forgets = hours(actual.wait) == hours(_WINDOW) and (expected.wait or math.inf) > _WINDOW
        assert forgets or hours(actual.wait) == hours(expected.wait)
        if actual.jobs:
            self.leases.append(actual.jobs)
            self.agree(lambda store: store.renew(actual.jobs, seconds))

    @precondition(lambda self: self.leases)
    @rule(
        data=st.data(), attempts=SOME_ATTEMPTS, delay=st.sampled_from([None, 0, 2 * HOUR, "fail"])
    )
    def go_wrong(self, data: st.DataObject, attempts: Any, delay: Any) -> None:
        held = data.draw(st.sampled_from(self.leases[-1]))
        outcome = Outcome(held, "release", attempts, delay, failure=True)
        outcome = replace(outcome, action="fail", delay=None) if delay == "fail" else outcome
        self.agree(lambda store: try_settle(store, [], [outcome]))
        # Only a further job of the group shows whether the failure was counted.
        further = [job(self.id(0, letter), self.queues[0], group=held.group) for letter in "gh"]
        self.agree(lambda store: store.push(further))
        self.reserve(0, 9, 0, HOUR)

    @precondition(lambda self: self.leases)
    @rule(data=st.data(), is_deleted=st.booleans())
    def give_up_unstarted(self, data: st.DataObject, is_deleted: bool) -> None:
        held = replace(data.draw(st.sampled_from(self.pick_lease(data))), unstarted=True)
        done, outcomes = ([held], []) if is_deleted else ([], [Outcome(held, "release")])
        self.agree(lambda store: try_settle(store, done, outcomes))
        self.reserve(self.queues.index(held.queue), 9, 0, HOUR)

    @precondition(lambda self: self.leases)
    @rule(data=st.data(), fields=_fields, delay=SPANS)
    def succeed(self, data: st.DataObject, fields: dict[str, Any], delay: float) -> None:
        held = data.draw(st.sampled_from(self.pick_lease(data)))
        successor = job(held.id, held.queue, delay=delay, **self.with_group(fields))
        self.agree(
            lambda store: try_settle(store, [], [Outcome(held, "replace", successor=successor)])
        )

    @rule(side=SIDES, letter=st.sampled_from(LETTERS), count=st.integers(1, 8))
    def wake(self, side: int, letter: str, count: int) -> None:
        """Each signal has a call of its own, so that the jobs wake at different times."""
        for each in (LETTERS * 2).partition(letter)[2][:count]:
            signals = [Signal(self.queues[side], self.id(side, each))]
            assert self.backend.signal(signals) == self.model.signal(signals)

    @precondition(lambda self: self.leases)
    @rule(data=st.data(), seconds=st.sampled_from([None, 0.0, 2 * HOUR]))
    def wait(self, data: st.DataObject, seconds: float | None) -> None:
        held = data.draw(st.sampled_from(self.pick_lease(data)))
        outcome = Outcome(held, "wait", wait=Wait(seconds=seconds))
        self.agree(lambda store: try_settle(store, [], [outcome]))

    @precondition(lambda self: self.leases)
    @rule(data=st.data(), fields=_fields, letter=st.sampled_from(LETTERS))
    def cancel_and_push_again(self, data: st.DataObject, fields: Any, letter: str) -> None:
        lease = self.pick_lease(data)
        index = data.draw(st.integers(0, len(lease) - 1))
        held = lease[index] = replace(lease[index], cancelled=True)
        self.agree(lambda store: ids(store.cancel(held.queue, [held.id], ["ready", "running"])))
        self.push({(letter, self.queues.index(held.queue)): (fields | {"key": held.key}, {})})


class GroupsAgainstTheModel(RandomRuns):
    def test_random_keys_and_groups_match_the_model(self, backend: Backend) -> None:
        explore(_GroupMachine, backend, self.random_runs)
