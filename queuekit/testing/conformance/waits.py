"""A waiting job becomes ready when its signals weigh enough, or at its deadline."""

import pytest
from msgspec.structs import replace

from queuekit.contracts import (
    Attempts,
    Backend,
    Counts,
    Outcome,
    Reservation,
    Reserved,
    Signal,
    StoredJob,
    Wait,
)
from queuekit.testing.conformance.steps import (
    ATTEMPTS,
    FUTURE,
    HOUR,
    PAST,
    QUEUE,
    about,
    counted,
    eventually,
    exhaust,
    hold,
    ids,
    job,
    listed,
    reported,
    send,
    settle,
    signals_of,
    snapshot,
    stamping,
    states,
    stored,
    take,
    take_all,
)


def suspend(backend: Backend, held: Reserved, wait: Wait) -> None:
    settle(backend, [], [Outcome(held, "wait", wait=wait)])


class Waits:
    def test_a_waiting_job_is_shown_whole_and_is_not_reserved(self, backend: Backend) -> None:
        wait = Wait(3, None, True, 1.5, PAST + 0.25)
        backend.push([job("a", at=PAST, headers="h", priority=2, attempts=ATTEMPTS, wait=wait)])
        expected = StoredJob("a", QUEUE, "shop.ship", b"a", "h", 2, "waiting", PAST, ATTEMPTS)
        assert stored(backend, "a") == replace(expected, wait=wait)
        assert backend.counts() == {QUEUE: Counts(waiting=1)}
        assert exhaust(backend) == Reservation([], None)
        assert backend.survey().waits == {}

    def test_a_wait_begins_now_whatever_the_envelopes_delay(self, backend: Backend) -> None:
        with stamping(backend, "a"):
            backend.push([job("a", delay=HOUR, wait=Wait())])
        send(backend, "a")
        assert ids(take(backend)) == ["a"]

    def test_a_wait_ends_when_the_weights_add_up(self, backend: Backend) -> None:
        backend.push([job("a", wait=Wait(5)), job("b", wait=Wait(5))])
        for name, weight in ("s", 2), ("t", 0), ("s", 9), ("u", 2):
            send(backend, "a", name, weight=weight)
            assert stored(backend, "a").state == "waiting"
        with reported(backend):
            send(backend, "a", "v")
            assert (stored(backend, "a").wait, backend.survey().waits) == (None, {QUEUE: 0})
        assert ids(take(backend)) == ["a"]
        backend.signal([Signal(QUEUE, "b", name, weight=3) for name in "stu"])
        assert ids(take(backend)) == ["b"]
        assert len(signals_of(backend, "b")) == 3

    def test_a_signal_without_a_name_ends_any_wait(self, backend: Backend) -> None:
        backend.push([job("a", wait=Wait(1_000_000))])
        with reported(backend):
            send(backend, "a", weight=0)
        assert ids(take(backend)) == ["a"]

    def test_a_wait_for_no_weight_ends_at_once(self, backend: Backend) -> None:
        backend.push([job("a", wait=Wait(0))])
        suspend(backend, take(backend)[0], Wait(0))
        assert ids(take(backend)) == ["a"]

    def test_a_woken_job_goes_where_a_push_would_put_it(self, backend: Backend) -> None:
        backend.push([job(id, at=PAST, priority=p, wait=Wait()) for id, p in (("a", 0), ("b", 1))])
        backend.push([job("before")])
        with stamping(backend, "a"):
            backend.signal([Signal(QUEUE, "a", "s"), Signal(QUEUE, "b")])
        backend.push([job("later")])
        backend.signal([Signal(QUEUE, "a", "t"), Signal(QUEUE, "a")])
        assert ids(take(backend)) == ["b", "before", "a", "later"]

    def test_a_paused_queue_ends_waits(self, backend: Backend) -> None:
        backend.pause(QUEUE, None)
        backend.push([job("a", wait=Wait()), job("b", at=PAST, wait=Wait(seconds=1))])
        send(backend, "a")
        assert (take(backend), counted(backend)) == ([], {QUEUE: (2, 0, 0, 0)})

    @pytest.mark.parametrize("name", ["", "s"])
    def test_a_delay_counts_from_the_signal(self, backend: Backend, name: str) -> None:
        backend.push([job("a", at=PAST, wait=Wait(delay=HOUR, not_before=PAST))])
        with stamping(backend, "a", HOUR), reported(backend):
            send(backend, "a", name)
        before = stored(backend, "a")
        send(backend, "a")
        assert (before.state, before.wait) == ("delayed", None)
        assert stored(backend, "a") == before
        assert about(exhaust(backend).wait, HOUR)

    def test_a_signal_makes_no_job_ready_before_its_earliest_time(self, backend: Backend) -> None:
        backend.push([job("a", wait=Wait(delay=HOUR, not_before=FUTURE))])
        backend.push([job("b", wait=Wait(not_before=PAST))])
        with stamping(backend, "b"):
            backend.signal([Signal(QUEUE, id, "s") for id in "ab"])
        assert (stored(backend, "a").state, stored(backend, "a").at) == ("delayed", FUTURE)
        assert ids(take(backend)) == ["b"]

    def test_a_leased_job_can_wait_again_and_again(self, backend: Backend) -> None:
        held = hold(backend, "a", at=PAST, headers="h")
        for weight in 1, 2, 3:
            outcome = Outcome(held, "wait", Attempts(weight), wait=Wait(weight))
            with stamping(backend, "a"):
                settle(backend, [], [outcome])
            assert (stored(backend, "a").state, stored(backend, "a").wait) == (
                "waiting",
                Wait(weight),
            )
            assert exhaust(backend) == Reservation([], None)
            send(backend, "a", f"s{weight}")
            (held,) = take(backend)
            assert (held.payload, held.headers, held.attempts) == (b"a", "h", Attempts(weight))

    def test_signals_that_came_before_the_wait_count(self, backend: Backend) -> None:
        backend.push([job("a", at=PAST), job("b")])
        send(backend, "a", "s")
        (held,) = take(backend, 1)
        send(backend, "a", "t")
        suspend(backend, held, Wait(2))
        leases = take(backend)
        assert ids(leases) == ["b", "a"]
        with reported(backend), stamping(backend, "a", HOUR / 2):
            suspend(backend, leases[1], Wait(2, delay=HOUR / 2))
        assert stored(backend, "a").state == "delayed"

    def test_a_signal_without_a_name_is_not_kept_for_a_later_wait(self, backend: Backend) -> None:
        held = hold(backend, "a")
        send(backend, "a")
        suspend(backend, held, Wait())
        assert stored(backend, "a").state == "waiting"

    def test_a_successor_can_wait_and_counts_the_signals_it_keeps(self, backend: Backend) -> None:
        backend.push([job(id, at=PAST) for id in "ab"])
        backend.signal([Signal(QUEUE, id, "s") for id in "ab"])
        a, b = take(backend)
        outcomes = [
            Outcome(a, "replace", successor=job("a", wait=Wait(1))),
            Outcome(b, "replace", successor=job("b", wait=Wait(2, HOUR))),
        ]
        with stamping(backend, "b"):
            settle(backend, [], outcomes)
        assert states(backend, "ab") == {"a": "ready", "b": "waiting"}
        send(backend, "b", "t")
        assert ids(take(backend)) == ["a", "b"]

    def test_a_deadline_makes_a_job_ready_as_of_that_time(self, backend: Backend) -> None:
        backend.push([job("a", at=PAST, wait=Wait(seconds=5, delay=HOUR, not_before=FUTURE))])
        found = stored(backend, "a")
        assert (found.state, found.at, found.wait) == ("ready", PAST + 5, None)
        assert (counted(backend), backend.survey().waits) == ({QUEUE: (1, 0, 0, 0)}, {QUEUE: 0})
        assert (listed(backend, "ready"), listed(backend, "waiting")) == (["a"], [])
        backend.signal([Signal(QUEUE, "a", "s"), Signal(QUEUE, "a")])
        assert stored(backend, "a") == found
        backend.push([job("before", at=PAST + 4), job("later", at=PAST + 6)])
        held = take(backend)
        assert [(each.id, each.attempts) for each in held] == [
            (id, None) for id in ("before", "a", "later")
        ]

    def test_workers_are_told_of_a_deadline_until_a_signal_comes(self, backend: Backend) -> None:
        with reported(backend):
            backend.push([job("a", wait=Wait(seconds=HOUR))])
        assert about(exhaust(backend).wait, HOUR)
        assert about(backend.survey().waits[QUEUE], HOUR)
        send(backend, "a")
        (held,) = take(backend)
        with reported(backend):
            suspend(backend, held, Wait(seconds=HOUR / 2))
        assert about(exhaust(backend).wait, HOUR / 2)
        assert backend.remove(QUEUE, "waiting", ["a"]) == {"a"}
        assert (exhaust(backend), backend.survey().waits) == (Reservation([], None), {})

    @pytest.mark.parametrize("group", ["", "g"])
    def test_a_deadline_comes_with_time_alone(self, backend: Backend, group: str) -> None:
        suspend(backend, hold(backend, "a", key="fk", group=group), Wait(seconds=0.05))
        eventually(lambda: stored(backend, "a").state == "ready")
        (held,) = take_all(backend)
        assert (held.group, held.attempts) == (group, None)
        assert backend.push([job("b", key="fk")]) == {"b": "a"}
        settle(backend, [], [Outcome(held, "release")])
        assert stored(backend, "a").wait is None

    def test_a_deadline_can_fail_a_job_without_a_worker(self, backend: Backend) -> None:
        backend.push([job("a", wait=Wait(seconds=0.05, fails=True))])
        backend.push([job("b", wait=Wait(seconds=HOUR, fails=True))])
        eventually(lambda: stored(backend, "a").state == "failed")
        assert counted(backend) == {QUEUE: (0, 0, 0, 1, 1)}
        assert (listed(backend, "failed"), listed(backend, "waiting")) == (["a"], ["b"])
        assert (exhaust(backend), backend.survey().waits) == (Reservation([], None), {})
        assert backend.revive(QUEUE, {"a": None, "b": None}) == set()
        assert backend.remove(QUEUE, "waiting", ["a"]) == set()
        assert backend.remove(QUEUE, "failed", ["a", "b"]) == {"a"}

    def test_a_job_fails_as_of_its_deadline(self, backend: Backend) -> None:
        backend.push([job(id, at=PAST + n, failed=True) for id, n in (("x", 4), ("y", 6))])
        backend.push([job("a", at=PAST, wait=Wait(2, 5, True))])
        found = stored(backend, "a")
        assert (found.state, found.at, found.wait) == ("failed", PAST + 5, Wait(2, 0, True))
        assert listed(backend, "failed") == ["x", "a", "y"]

    @pytest.mark.parametrize("names", [[""], ["s", "t"]], ids=["unnamed", "named"])
    def test_a_late_signal_still_ends_a_failed_wait(
        self, backend: Backend, names: list[str]
    ) -> None:
        backend.push([job("a", at=PAST, key="fk", wait=Wait(2, 5, True))])
        with stamping(backend, "a"), reported(backend):
            for name in names:
                assert (take(backend), stored(backend, "a").state) == ([], "failed")
                send(backend, "a", name)
        assert (counted(backend), stored(backend, "a").wait) == ({QUEUE: (1, 0, 0, 0)}, None)
        assert backend.push([job("b", key="fk")]) == {"b": "a"}

    def test_a_wait_can_be_pushed_again_as_it_was_found(self, backend: Backend) -> None:
        backend.push([job("a", at=PAST, wait=Wait(2, FUTURE - PAST, delay=7))])
        backend.push([job("b", at=PAST, wait=Wait(1, 5, True))])
        before = snapshot(backend, "ab")
        settle(backend, removed=["a", "b"])
        backend.push([job(each.id, at=each.at, wait=each.wait) for each in before])
        assert snapshot(backend, "ab") == before
        assert [each.state for each in before] == ["waiting", "failed"]
