"""Cancelling marks a job and frees its key. Ending the job is left to a settlement."""

from contextlib import closing

import pytest
from msgspec.structs import replace

from queuekit.contracts import (
    BATCH_JOBS,
    SMALL_PAYLOAD,
    Backend,
    Conflicts,
    Outcome,
    Reserved,
    State,
    Wait,
)
from queuekit.testing.conformance.keys import ENDINGS, MODES
from queuekit.testing.conformance.steps import (
    ATTEMPTS,
    EACH,
    FUTURE,
    HOUR,
    PAST,
    QUEUE,
    STATES,
    counted,
    exhaust,
    hears,
    hold,
    ids,
    job,
    listed,
    numbered,
    one_of_each,
    reported,
    send,
    settle,
    snapshot,
    stored,
    take,
    take_all,
    try_settle,
)


def cancel(backend: Backend, held: Reserved) -> Reserved:
    """Cancel a leased job, and return its lease as a holder that knows of this has it."""
    assert ids(backend.cancel(held.queue, [held.id], STATES)) == [held.id]
    return replace(held, cancelled=True)


class Cancelling:
    @pytest.mark.parametrize("state", STATES)
    def test_cancel_marks_the_jobs_in_a_state_and_moves_none(
        self, backend: Backend, state: State
    ) -> None:
        leases = one_of_each(backend)
        after = [replace(each, cancelled=each.state == state) for each in snapshot(backend)]
        for _ in range(2):
            marked = backend.cancel(QUEUE, [*EACH, *EACH, "unknown"], [state])
            assert sorted(marked, key=lambda each: each.id) == [j for j in after if j.cancelled]
            assert snapshot(backend) == after
        assert all(each.cancelled for each in backend.browse(QUEUE, state, 0, 10))
        assert backend.renew(list(leases.values()), HOUR) == set()

    def test_cancel_takes_only_the_named_jobs_of_its_queue(self, backend: Backend) -> None:
        backend.push([job("a"), job("A"), job("b", at=FUTURE), job("c", "other")])
        assert backend.cancel(QUEUE, [], STATES) == backend.cancel(QUEUE, ["a"], []) == []
        assert sorted(ids(backend.cancel(QUEUE, ["a", "b", "c"], {"ready", "delayed"}))) == [
            "a",
            "b",
        ]
        assert backend.cancel(QUEUE, ["a"], ["delayed"]) == []
        assert [each.id for each in snapshot(backend, "aAbc") if each.cancelled] == ["a", "b"]

    def test_cancel_goes_by_the_state_that_a_deadline_gives(self, backend: Backend) -> None:
        backend.push([job("a", at=PAST, wait=Wait(1, 5)), job("b", at=PAST, wait=Wait(1, 5, True))])
        asked: list[State] = ["waiting", "ready", "failed"]
        assert [ids(backend.cancel(QUEUE, ["a", "b"], [s])) for s in asked] == [[], ["a"], ["b"]]

    def test_cancel_returns_small_payloads_only(self, backend: Backend) -> None:
        small, large = b"x" * SMALL_PAYLOAD, b"x" * (SMALL_PAYLOAD + 1)
        backend.push([job("a", payload=small), job("b", payload=large, headers="h")])
        marked = backend.cancel(QUEUE, ["a", "b"], STATES)
        assert {j.id: (j.payload, j.headers) for j in marked} == {"a": (small, ""), "b": (b"", "h")}
        assert [each.payload for each in take(backend)] == [small, large]

    def test_a_full_batch_can_be_cancelled(self, backend: Backend) -> None:
        batch = numbered(BATCH_JOBS)
        backend.push([job(id, key="f" + id, payload=b"x" * 1000) for id in batch])
        held = take(backend, BATCH_JOBS // 2)
        assert sorted(ids(backend.cancel(QUEUE, batch, STATES))) == batch
        assert backend.survey().cancelled == dict.fromkeys(ids(held), False)
        assert try_settle(backend, held) == Conflicts(cancelled=set(ids(held)))

    def test_the_mark_lasts_until_the_job_is_deleted(self, backend: Backend) -> None:
        backend.push([job("a", group="g", wait=Wait())])
        backend.cancel(QUEUE, ["a"], STATES)
        send(backend, "a")
        backend.renew(take_all(backend), 0)
        for action in "release", "wait", "fail":
            (held,) = take_all(backend)
            assert held.cancelled is True
            wait = Wait(0) if action == "wait" else None
            settle(backend, [], [Outcome(held, action, ATTEMPTS, wait=wait)])
        backend.revive(QUEUE, {"a": None})
        (held,) = take_all(backend)
        assert held.cancelled is True
        settle(backend, [held])
        settle(backend, [hold(backend, "a")])

    def test_a_job_can_arrive_cancelled(self, backend: Backend) -> None:
        jobs = [job("a", key="fk", cancelled=True), job("b", key="fk")]
        assert backend.push([*jobs, job("c", key="fk", cancelled=True)]) == {}
        found = [(each.key, each.cancelled) for each in snapshot(backend, "abc")]
        assert found == [("xk", True), ("fk", False), ("xk", True)]
        assert [each.cancelled for each in take(backend)] == [True, False, True]
        assert backend.survey().cancelled == {"a": False, "c": False}

    @pytest.mark.parametrize("seconds", [HOUR, 0], ids=["live", "expired"])
    def test_a_holder_must_know_that_its_job_is_cancelled(
        self, backend: Backend, seconds: float
    ) -> None:
        held = hold(backend, "a", seconds)
        aware = cancel(backend, held)
        before = stored(backend, "a")
        outcomes = [Outcome(held, "release"), Outcome(held, "fail")]
        outcomes += [
            Outcome(held, "wait", wait=Wait()),
            Outcome(held, "replace", successor=job("a")),
        ]
        assert try_settle(backend, [held]) == Conflicts(cancelled={"a"})
        for outcome in outcomes:
            assert try_settle(backend, [], [outcome]) == Conflicts(cancelled={"a"}), outcome.action
        assert stored(backend, "a") == before
        settle(backend, [], [Outcome(held, "keep", ATTEMPTS)])
        assert stored(backend, "a") == replace(before, attempts=ATTEMPTS)
        settle(backend, [aware])
        assert backend.counts() == {}

    def test_a_survey_names_the_leased_jobs_that_are_cancelled(self, backend: Backend) -> None:
        one_of_each(backend)
        hold(backend, "a", queue="other")
        hold(backend, "spared", queue="other")
        backend.pause("other", None)
        backend.cancel(QUEUE, list(EACH), STATES)
        backend.cancel("other", ["a"], STATES, terminate=True)
        assert backend.survey().cancelled == {"running": False, "expired": False, "a": True}

    def test_terminate_is_never_taken_back(self, backend: Backend) -> None:
        hold(backend, "a")
        for asked, expected in (False, False), (True, True), (False, True):
            backend.cancel(QUEUE, ["a"], STATES, terminate=asked)
            assert backend.survey().cancelled == {"a": expected}

    @pytest.mark.parametrize("terminate", [False, True])
    def test_watchers_hear_that_a_leased_job_is_cancelled(
        self, backend: Backend, terminate: bool
    ) -> None:
        held = hold(backend, "a")
        if terminate:
            cancel(backend, held)
        with closing(backend.watch()) as watcher:
            backend.cancel(QUEUE, ["a"], STATES, terminate=terminate)
            assert hears(watcher, "no such queue")

    @pytest.mark.parametrize("mode", MODES)
    def test_a_cancelled_job_frees_its_key_at_once(self, backend: Backend, mode: str) -> None:
        backend.push([job("a", key=mode + "a"), job("b", key=mode + "b", at=FUTURE)])
        backend.push([job("c", key=mode + "c", wait=Wait())])
        marked = backend.cancel(QUEUE, ["a", "b", "c"], STATES)
        assert sorted(each.key for each in marked) == ["xa", "xb", "xc"]
        assert backend.push([job("x" + id, key=mode + id) for id in "abc"]) == {}
        send(backend, "c")
        assert counted(backend) == {QUEUE: (5, 1, 0, 0)}
        settle(backend, removed=["a", "b", "c"])
        later = backend.push([job("y" + id, key="s" + id) for id in "abc"])
        assert later == {"y" + id: "x" + id for id in "abc"}

    def test_only_a_key_held_until_finished_makes_a_job_wait(self, backend: Backend) -> None:
        cancel(backend, hold(backend, "a", key="sk"))
        assert ids([hold(backend, "b", key="fk")]) == ["b"]

    @pytest.mark.parametrize("group", ["", "g"])
    def test_a_job_waits_for_the_end_of_a_cancelled_holder(
        self, backend: Backend, group: str
    ) -> None:
        for name, end in ENDINGS.items():
            held = cancel(backend, hold(backend, name, queue=name, key="fk"))
            assert backend.push([job("b" + name, name, key="fk", at=PAST, group=group)]) == {}
            send(backend, "b" + name, "", name)
            send(backend, "b" + name, "s", name)
            found = stored(backend, "b" + name)
            assert (found.state, found.at, found.wait, found.key) == ("waiting", PAST, None, "fk")
            assert counted(backend)[name] == (0, 0, 1, 0, 1)
            assert listed(backend, "waiting", name) == [found.id]
            assert backend.push([job("c", name, key="fk")]) == {"c": found.id}
            assert exhaust(backend, queue=name).jobs == []
            with reported(backend, name):
                end(backend, held)
            assert stored(backend, found.id) == replace(found, state="ready"), name
            assert ids(exhaust(backend, queue=name).jobs) == [found.id], name

    def test_a_cancelled_holder_that_loses_its_lease_is_still_waited_for(
        self, backend: Backend
    ) -> None:
        cancel(backend, hold(backend, "a", 0, key="fk"))
        (held,) = take(backend)
        settle(backend, [], [Outcome(held, "release", delay=HOUR)])
        backend.push([job("b", key="sk", at=FUTURE)])
        assert stored(backend, "b").state == "waiting"
        settle(backend, removed=["a"])
        assert (stored(backend, "b").state, stored(backend, "b").at) == ("delayed", FUTURE)

    def test_the_job_behind_a_cancelled_holder_can_change(self, backend: Backend) -> None:
        held = cancel(backend, hold(backend, "a", key="fk"))
        backend.push([job("b", key="fk")])
        assert backend.remove(QUEUE, "waiting", ["b"]) == {"b"}
        assert backend.push([job("c", key="fk")]) == {}
        assert ids(backend.cancel(QUEUE, ["c"], ["waiting"])) == ["c"]
        assert backend.push([job("d", key="dk", wait=Wait())]) == {}
        send(backend, "d")
        settle(backend, removed=["c"])
        assert backend.push([job("e", key="dk")]) == {"e": "d"}
        assert (take(backend), listed(backend, "waiting")) == ([], ["d"])
        settle(backend, [held])
        assert [(each.id, each.payload) for each in take(backend)] == [("d", b"e")]

    def test_no_job_waits_once_the_cancelled_holder_has_ended(self, backend: Backend) -> None:
        for name, end in ENDINGS.items():
            end(backend, cancel(backend, hold(backend, "a", queue=name, key="fk")))
            assert backend.push([job("b", name, key="fk")]) == {}
            assert ids(take(backend, queue=name)) == ["b"], name
