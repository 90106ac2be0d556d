"""A settlement is one write: all of it is made or, if there is any conflict, none of it."""

from typing import Any

import pytest
from msgspec.structs import replace

from queuekit.contracts import (
    BATCH_BYTES,
    BATCH_JOBS,
    Backend,
    Conflicts,
    Outcome,
    Result,
    Settlement,
    Signal,
    Unchanged,
    Wait,
)
from queuekit.contracts.queues import side_queue
from queuekit.testing.conformance.steps import (
    ATTEMPTS,
    EACH,
    HOUR,
    QUEUE,
    STATES,
    block,
    block_numbers,
    counted,
    hold,
    ids,
    job,
    limited,
    listed,
    numbered,
    one_of_each,
    reported,
    results_of,
    send,
    settle,
    signals_of,
    snapshot,
    states,
    stored,
    take,
    take_all,
    token,
    try_settle,
)

SIDE = side_queue(QUEUE)
_ONE_ERROR = limited(errors=1, errors_seconds=HOUR)
_IDS = ["done", "removed", "failed", "kept", "rival", "next", "beside", "new", "newside"]


def _prepare(backend: Backend) -> Settlement:
    """Store some jobs, and return a settlement for them that uses every field."""
    done, failed = hold(backend, "done", key="fk"), hold(backend, "failed", group=_ONE_ERROR)
    kept = hold(backend, "kept")
    backend.push([job("removed", delay=HOUR), job("next", wait=Wait())])
    backend.push([job("beside", SIDE, wait=Wait())])
    send(backend, "kept", "old")
    send(backend, "done", "old")
    settle(backend, results=[Result("old", b"1", HOUR)])
    return Settlement(
        QUEUE,
        done=[done],
        removed=["removed"],
        consumed=[("kept", "old")],
        outcomes=[Outcome(failed, "fail", ATTEMPTS, failure=True), Outcome(kept, "keep", ATTEMPTS)],
        jobs=[job("new", key="fnew"), job("newside", SIDE)],
        signals=[Signal(QUEUE, "next", "s", b"1"), Signal(SIDE, "beside", "s", b"2")],
        results=[Result("done", b"2", HOUR, exclusive=True), Result("old", b"", 0)],
        history=block(1),
    )


def _everything(backend: Backend) -> list[Any]:
    signals = signals_of(backend, *_IDS), signals_of(backend, *_IDS, queue=SIDE)
    results = results_of(backend, "done", "old", "taken")
    return [snapshot(backend, _IDS), counted(backend), signals, results, backend.history_size()]


def _spoil(backend: Backend, whole: Settlement, cause: str) -> tuple[Settlement, Conflicts]:
    """Add one conflict to the settlement."""
    if cause == "absent":
        signals = [*whole.signals, Signal(SIDE, "unknown", "s"), Signal(QUEUE, "unnamed")]
        return replace(whole, signals=signals), Conflicts(absent={"unknown", "unnamed"})
    if cause == "taken":
        settle(backend, results=[Result("taken", b"first", HOUR)])
        results = [*whole.results, Result("taken", b"second", HOUR, exclusive=True)]
        return replace(whole, results=results), Conflicts(taken={"taken"})
    if cause == "removed-unknown":
        return replace(whole, removed=[*whole.removed, "unknown"]), Conflicts(stale={"unknown"})
    rival = hold(backend, "rival")
    if cause == "removed-running":
        return replace(whole, removed=[*whole.removed, "rival"]), Conflicts(stale={"rival"})
    if cause == "cancelled":
        backend.cancel(QUEUE, ["rival"], STATES)
        return replace(whole, done=[*whole.done, rival]), Conflicts(cancelled={"rival"})
    stale = replace(rival, token=token())
    if cause == "stale-done":
        return replace(whole, done=[*whole.done, stale]), Conflicts(stale={"rival"})
    outcomes = [*whole.outcomes, Outcome(stale, "keep")]
    return replace(whole, outcomes=outcomes), Conflicts(stale={"rival"})


_CAUSES = [
    *("stale-done", "stale-outcome", "removed-unknown", "removed-running"),
    *("cancelled", "absent", "taken"),
]


class Settlements:
    def test_one_settlement_makes_every_kind_of_change(self, backend: Backend) -> None:
        assert backend.settle(_prepare(backend)) == Conflicts()
        assert states(backend, _IDS) == {
            **dict.fromkeys(["next", "beside", "new", "newside"], "ready"),
            "failed": "failed",
            "kept": "running",
        }
        assert signals_of(backend, *_IDS) == [Signal(QUEUE, "next", "s", b"1")]
        assert signals_of(backend, *_IDS, queue=SIDE) == [Signal(SIDE, "beside", "s", b"2")]
        assert results_of(backend, "done", "old") == {"done": b"2"}
        assert block_numbers(backend) == [1]
        assert backend.push([job("x", key="fk"), job("y", key="fnew")]) == {"y": "new"}

    @pytest.mark.parametrize("cause", _CAUSES)
    def test_a_conflict_changes_nothing(self, backend: Backend, cause: str) -> None:
        whole = _prepare(backend)
        spoiled, conflicts = _spoil(backend, whole, cause)
        before = _everything(backend)
        assert backend.settle(spoiled) == conflicts
        assert _everything(backend) == before
        # No key has been freed or taken, and no error counts against the group.
        probes = [job("x", key="fk"), job("y", key="snew", group=_ONE_ERROR)]
        assert backend.push(probes) == {"x": "done"}
        assert ids(take_all(backend)) == ["y"]
        assert backend.settle(whole) == Conflicts()
        assert states(backend, ["done", "next", "new"]) == {"next": "ready", "new": "ready"}

    def test_every_conflict_is_named(self, backend: Backend) -> None:
        backend.push([job(id) for id in "abcdefg"])
        a, b, c, d, e, _, g = take(backend)
        backend.cancel(QUEUE, ["b", "c", "d"], STATES)
        settle(backend, results=[Result(id, b"", HOUR) for id in "rst"])
        found = try_settle(
            backend,
            [replace(a, token="stale"), c, g],
            [Outcome(replace(b, token="stale"), "fail"), Outcome(d, "release"), Outcome(e, "fail")],
            removed=["f", "gone"],
            signals=[Signal(QUEUE, "x", "s"), Signal(SIDE, "y"), Signal(QUEUE, "e", "s")],
            results=[Result(id, b"", HOUR, exclusive=id != "t") for id in "rstu"],
        )
        assert found == Conflicts({"a", "b", "f", "gone"}, {"c", "d"}, {"x", "y"}, {"r", "s"})

    @pytest.mark.parametrize("fields", [{}, {"history": block(1)}], ids=["bare", "with-history"])
    def test_one_stale_job_stops_a_plain_settlement(
        self, backend: Backend, fields: dict[str, Any]
    ) -> None:
        backend.push([job(id) for id in "abc"])
        a, b, c = take(backend)
        settle(backend, [b])
        assert try_settle(backend, [a, b, c], **fields) == Conflicts(stale={"b"})
        failures = [Outcome(each, "fail") for each in (a, b, c)]
        assert try_settle(backend, [], failures, **fields) == Conflicts(stale={"b"})
        assert (counted(backend), block_numbers(backend)) == ({QUEUE: (0, 0, 2, 0)}, [])

    def test_a_settlement_removes_jobs_in_any_state_but_running(self, backend: Backend) -> None:
        leases = one_of_each(backend)
        backend.push([job("elsewhere", SIDE)])
        conflicts = try_settle(backend, removed=[*EACH, "elsewhere"])
        assert conflicts == Conflicts(stale={"running", "elsewhere"})
        settle(backend, removed=[id for id in EACH if id != "running"])
        assert backend.renew(list(leases.values()), HOUR) == {"expired"}
        assert counted(backend) == {QUEUE: (0, 0, 1, 0), SIDE: (1, 0, 0, 0)}
        assert take(backend) == []

    def test_jobs_are_deleted_before_others_are_pushed(self, backend: Backend) -> None:
        held = hold(backend, "a", key="f1")
        backend.push([job("b", key="s2")])
        jobs = [job("a", payload=b"again", key="f2"), job("c", key="f1"), job("d", key="f1")]
        settle(backend, [held], removed=["b"], jobs=jobs)
        assert [(each.id, each.payload) for each in take(backend)] == [("a", b"again"), ("c", b"c")]

    def test_a_settlement_skips_an_id_that_is_stored(self, backend: Backend) -> None:
        held = hold(backend, "a")
        settle(backend, [], [Outcome(held, "fail")], jobs=[job("a", payload=b"again")])
        assert (stored(backend, "a").state, stored(backend, "a").payload) == ("failed", b"a")

    def test_a_settlement_can_signal_the_jobs_that_it_pushes(self, backend: Backend) -> None:
        backend.push([job("holder", key="sk")])
        jobs = [job("a", wait=Wait()), job("b", SIDE, wait=Wait(2)), job("duplicate", key="sk")]
        settle(backend, jobs=jobs, signals=[Signal(each.queue, each.id, "s") for each in jobs])
        assert states(backend, ids(jobs)) == {"a": "ready", "b": "waiting"}
        assert signals_of(backend, "a", "duplicate", "holder") == [Signal(QUEUE, "a", "s")]

    def test_a_signal_needs_its_job_in_its_own_queue(self, backend: Backend) -> None:
        backend.push([job("a")])
        signals = [Signal(SIDE, "a", "s"), Signal(SIDE, "b", "s")]
        assert try_settle(backend, jobs=[job("b")], signals=signals) == Conflicts(absent={"a", "b"})

    def test_a_signal_for_a_job_that_the_write_deletes_is_dropped(self, backend: Backend) -> None:
        held = hold(backend, "a")
        backend.push([job("b", wait=Wait())])
        settle(backend, [held], removed=["b"], signals=[Signal(QUEUE, id, "s") for id in "ab"])
        assert backend.counts() == {}
        backend.push([job(id, wait=Wait()) for id in "ab"])
        assert (signals_of(backend, "a", "b"), listed(backend, "ready")) == ([], [])

    def test_a_job_can_consume_wait_and_signal_itself_in_one_write(self, backend: Backend) -> None:
        held = hold(backend, "a")
        send(backend, "a", "state", value=b"old", weight=0)
        send(backend, "a", "member")
        state = Signal(QUEUE, "a", "state", b"new", 0)
        consumed = [("a", "state"), ("a", "member")]
        wait = Outcome(held, "wait", wait=Wait())
        settle(backend, [], [wait], consumed=consumed, signals=[state])
        assert (stored(backend, "a").state, signals_of(backend, "a")) == ("waiting", [state])

    def test_what_a_settlement_makes_ready_is_reported(self, backend: Backend) -> None:
        with reported(backend, SIDE):
            settle(backend, jobs=[job("a", SIDE)])
        backend.push([job("b", wait=Wait())])
        with reported(backend):
            settle(backend, take(backend, queue=SIDE), signals=[Signal(QUEUE, "b")])

    def test_every_list_of_a_settlement_can_be_full(self, backend: Backend) -> None:
        batch, value = numbered(BATCH_JOBS), b"x" * (BATCH_BYTES // BATCH_JOBS)
        backend.push([job(id) for id in batch])
        backend.signal([Signal(QUEUE, id, "s") for id in batch])
        settle(
            backend,
            [],
            [Outcome(each, "wait", wait=Wait()) for each in take_all(backend)],
            consumed=[(id, "s") for id in batch],
            jobs=[job(id, SIDE, payload=value, wait=Wait()) for id in batch],
            signals=[Signal(SIDE, id, "s", value) for id in batch],
            results=[Result(id, value, HOUR, exclusive=True) for id in batch],
            history=block(1, size=BATCH_BYTES),
        )
        assert counted(backend) == {QUEUE: (0, 0, 0, 0, BATCH_JOBS), SIDE: (BATCH_JOBS, 0, 0, 0)}
        assert results_of(backend, *batch) == dict.fromkeys(batch, value)
        settle(backend, removed=batch)
        settle(backend, removed=batch, queue=SIDE)
        assert (backend.counts(), signals_of(backend, *batch, queue=SIDE)) == ({}, [])

    def test_jobs_that_are_unchanged_are_removed(self, backend: Backend) -> None:
        one_of_each(backend)
        late = Wait(seconds=1, fails=True)
        backend.push([job("timed", wait=Wait(9, HOUR)), job("late", at=1e9, wait=late)])
        backend.push([job("far", at=2.5e11 + 0.1)])
        backend.cancel(QUEUE, ["delayed"], STATES)
        for name in "ab":
            send(backend, "timed", name)
        idle = [*(id for id in EACH if id != "running"), "timed", "late", "far"]
        settle(backend, removed=idle, unchanged=[_as_read(backend, id) for id in idle])
        assert states(backend, [*idle, "running"]) == {"running": "running"}

    @pytest.mark.parametrize("change", ["signalled", "woken", "cancelled", "replaced"])
    def test_a_job_that_has_changed_is_stale(self, backend: Backend, change: str) -> None:
        backend.push([job("a", at=1e9, wait=Wait(9)), job("b")])
        seen = [_as_read(backend, id) for id in "ab"]
        if change == "cancelled":
            backend.cancel(QUEUE, ["a"], STATES)
        elif change == "replaced":
            settle(backend, removed=["a"], jobs=[job("a", wait=Wait(9))])
        else:
            send(backend, "a", "name" if change == "signalled" else "")
        assert try_settle(backend, removed=["a", "b"], unchanged=seen) == Conflicts(stale={"a"})
        assert len(backend.find(["a", "b"])) == 2


def _as_read(backend: Backend, id: str) -> Unchanged:
    found = stored(backend, id)
    return Unchanged(id, found.state, found.at, found.cancelled, len(signals_of(backend, id)))
