"""Removing and reviving."""

import pytest

from queuekit.contracts import Attempts, Backend, Outcome, State
from queuekit.testing.conformance.steps import (
    ATTEMPTS,
    AWKWARD,
    EACH,
    FUTURE,
    HOUR,
    PAST,
    QUEUE,
    STATES,
    counted,
    eventually,
    hold,
    ids,
    job,
    limited,
    listed,
    one_of_each,
    reported,
    settle,
    snapshot,
    stamping,
    take,
    take_all,
    try_settle,
)


class Removing:
    @pytest.mark.parametrize("state", STATES)
    def test_remove_takes_one_state_and_never_running(self, backend: Backend, state: State) -> None:
        one_of_each(backend)
        before = snapshot(backend)
        expected = {id for id in EACH if EACH[id] == state != "running"}
        assert backend.remove(QUEUE, state, [*EACH, "unknown"]) == expected
        assert snapshot(backend) == [each for each in before if each.id not in expected]
        assert backend.remove(QUEUE, state, list(EACH)) == set()

    def test_remove_takes_only_the_named_jobs_of_its_queue(self, backend: Backend) -> None:
        backend.push([job("a", priority=5), job("b"), job("c", "other")])
        assert backend.remove(QUEUE, "ready", ["a", "a", "B", "c"]) == {"a"}
        assert ids(take(backend)) == ["b"]
        assert listed(backend, "ready", "other") == ["c"]

    def test_a_due_job_is_removed_as_ready(self, backend: Backend) -> None:
        backend.push([job("a", delay=0.01)])
        eventually(lambda: listed(backend, "ready"))
        assert backend.remove(QUEUE, "delayed", ["a"]) == set()
        assert backend.remove(QUEUE, "ready", ["a"]) == {"a"}

    def test_a_removed_job_leaves_no_trace(self, backend: Backend) -> None:
        settle(backend, [one_of_each(backend)["running"]])
        for state in STATES:
            backend.remove(QUEUE, state, list(EACH))
        assert backend.counts() == {}
        assert backend.survey().waits == {}
        assert hold(backend, "failed").attempts is None

    def test_removing_part_of_an_expired_lease_leaves_the_rest(self, backend: Backend) -> None:
        backend.push([job("a"), job("b")])
        held = take(backend, seconds=0)
        assert backend.remove(QUEUE, "ready", ["a"]) == {"a"}
        assert [(each.id, each.attempts) for each in take(backend)] == [("b", Attempts(1, 1))]
        assert try_settle(backend, held).stale == {"a", "b"}

    def test_revive_takes_only_the_named_failed_jobs_of_its_queue(self, backend: Backend) -> None:
        one_of_each(backend)
        backend.push([job("a", "other", at=PAST, failed=True)])
        backend.push([job("unnamed", at=PAST, failed=True)])
        others = snapshot(backend, EACH.keys() - {"failed"})
        assert backend.revive(QUEUE, dict.fromkeys([*EACH, "failed", "a", "unknown"])) == {"failed"}
        assert backend.revive(QUEUE, {"failed": None}) == set()
        assert snapshot(backend, ids(others)) == others
        assert counted(backend) == {QUEUE: (4, 1, 1, 1, 1), "other": (0, 0, 0, 1)}

    def test_a_revived_job_is_ready_as_of_now_without_attempts(self, backend: Backend) -> None:
        held = hold(backend, "a", at=PAST, priority=1, headers="h")
        settle(backend, [], [Outcome(held, "fail", ATTEMPTS)])
        backend.push([job("equal", priority=1), job("lower")])
        with stamping(backend, "a"):
            backend.revive(QUEUE, {"a": None})
        assert ids(taken := take(backend)) == ["equal", "a", "lower"]
        assert (taken[1].payload, taken[1].headers, taken[1].attempts) == (b"a", "h", None)

    def test_each_revived_job_gets_the_attempts_that_are_given(self, backend: Backend) -> None:
        backend.push([job(id, at=PAST, failed=True, attempts=ATTEMPTS) for id in "abc"])
        given = {"a": Attempts(notes=AWKWARD), "b": None, "c": Attempts(7, 1, "error")}
        assert backend.revive(QUEUE, given) == set(given)
        assert {each.id: each.attempts for each in take(backend)} == given

    def test_end_delay_makes_only_delayed_jobs_ready(self, backend: Backend) -> None:
        one_of_each(backend)
        assert backend.end_delay(QUEUE, list(EACH)) == {"delayed"}
        assert {each.id: each.state for each in snapshot(backend)} == EACH | {"delayed": "ready"}
        assert "delayed" in ids(take(backend))

    @pytest.mark.parametrize("group", ["", "g"])
    def test_a_job_whose_delay_is_ended_is_due_now(self, backend: Backend, group: str) -> None:
        backend.push([job("a", at=FUTURE, group=group, attempts=ATTEMPTS), job("b", at=FUTURE)])
        assert take_all(backend) == []
        with stamping(backend, "a"), reported(backend):
            assert backend.end_delay(QUEUE, ["a", "a", "unknown"]) == {"a"}
        assert backend.end_delay("other", ["b"]) == set()
        assert [(each.id, each.attempts) for each in take_all(backend)] == [("a", ATTEMPTS)]

    def test_an_ordered_retry_keeps_its_place_when_its_delay_ends(self, backend: Backend) -> None:
        backend.push([job(id, group=limited(concurrency=1, ordered=1)) for id in "ab"])
        settle(backend, [], [Outcome(take_all(backend)[0], "release", delay=HOUR)])
        assert take_all(backend) == []
        assert backend.end_delay(QUEUE, ["a"]) == {"a"}
        assert ids(take_all(backend)) == ["a"]
