"""What a wait does to a job's unique key and to its group."""

import pytest

from queuekit.contracts import Backend, Reservation, Signal, Signalled, Wait
from queuekit.testing.conformance.keys import MODES
from queuekit.testing.conformance.steps import (
    HOUR,
    PAST,
    QUEUE,
    counted,
    exhaust,
    hold,
    ids,
    job,
    limited,
    reported,
    send,
    settle,
    signals_of,
    stamping,
    states,
    stored,
    take,
    take_all,
)
from queuekit.testing.conformance.waits import suspend


class WaitsWithKeys:
    @pytest.mark.parametrize("mode", MODES)
    def test_a_waiting_job_takes_its_key_when_it_wakes(self, backend: Backend, mode: str) -> None:
        key = mode + "k"
        assert backend.push([job("a", key=key, wait=Wait()), job("b", key=key)]) == {}
        assert backend.push([job("c", key=key, wait=Wait())]) == {}
        assert stored(backend, "a").key == key
        assert backend.remove(QUEUE, "waiting", ["c"]) == {"c"}
        assert backend.push([job("x", key="sk")]) == {"x": "b"}
        settle(backend, take(backend))
        send(backend, "a")
        assert backend.push([job("x", key="sk")]) == {"x": "a"}
        assert [(each.id, each.key) for each in take(backend)] == [("a", key)]

    def test_a_job_that_wakes_as_a_duplicate_is_deleted(self, backend: Backend) -> None:
        backend.push([job(id, key="fk", wait=Wait()) for id in "abcd"])
        signals = [Signal(QUEUE, "b"), Signal(QUEUE, "a", "s"), Signal(QUEUE, "c")]
        assert backend.signal(signals) == Signalled(set(), {"a": "b", "c": "b"})
        settle(backend, signals=[Signal(QUEUE, "d", "s")])
        assert (states(backend, "abcd"), signals_of(backend, *"abcd")) == ({"b": "ready"}, [])
        assert counted(backend) == {QUEUE: (1, 0, 0, 0)}
        assert backend.push([job("x", key="fk")]) == {"x": "b"}

    def test_a_debounced_job_takes_the_holders_place_when_it_wakes(self, backend: Backend) -> None:
        backend.push([job("a", key="dk", group="old")])
        backend.push([job("b", key="dk", priority=3, headers="h", wait=Wait(delay=HOUR))])
        assert stored(backend, "a").payload == b"a"
        with stamping(backend, "a", HOUR):
            assert backend.signal([Signal(QUEUE, "b")]) == Signalled(set(), {"b": "a"})
        found = stored(backend, "a")
        assert (found.payload, found.headers, found.priority, found.group) == (b"b", "h", 3, "")
        assert (counted(backend), take_all(backend)) == ({QUEUE: (0, 1, 0, 0)}, [])

    def test_the_last_of_several_debounced_jobs_to_wake_wins(self, backend: Backend) -> None:
        backend.push([job(id, key="dk", wait=Wait()) for id in "abc"])
        woken = backend.signal([Signal(QUEUE, id) for id in "acb"])
        assert woken == Signalled(set(), {"c": "a", "b": "a"})
        assert [(each.id, each.payload) for each in take(backend)] == [("a", b"b")]

    def test_a_job_keeps_its_key_through_a_wait(self, backend: Backend) -> None:
        suspend(backend, hold(backend, "a", key="fk"), Wait())
        assert (stored(backend, "a").key, backend.push([job("b", key="fk")])) == ("fk", {"b": "a"})
        send(backend, "a")
        assert backend.push([job("b", key="fk")]) == {"b": "a"}
        suspend(backend, take(backend)[0], Wait())
        assert backend.remove(QUEUE, "waiting", ["a"]) == {"a"}
        assert backend.push([job("b", key="fk")]) == {}

    def test_a_job_that_has_run_takes_no_key_when_it_wakes(self, backend: Backend) -> None:
        for id in "ab":
            suspend(backend, hold(backend, id, key="s" + id), Wait())
        assert stored(backend, "a").key == "xa"
        assert backend.push([job("x", key="da")]) == {}
        assert backend.signal([Signal(QUEUE, id) for id in "ab"]) == Signalled(set(), {})
        assert backend.push([job("y", key="db")]) == {}
        assert [each.payload for each in take(backend)] == [b"x", b"a", b"b", b"y"]

    def test_a_woken_job_joins_its_group(self, backend: Backend) -> None:
        group = limited(concurrency=1)
        backend.push([job(id, group=group, wait=Wait()) for id in "ab"])
        backend.push([job("c", group=group, at=PAST, wait=Wait(seconds=1))])
        (c,) = take_all(backend)
        backend.signal([Signal(QUEUE, "a"), Signal(QUEUE, "b", "s")])
        assert take_all(backend) == []
        settle(backend, [c])
        assert [(each.id, each.group) for each in take_all(backend)] == [("a", group)]

    def test_a_woken_job_is_found_in_a_group_that_was_idle(self, backend: Backend) -> None:
        backend.push([job("a", group=limited(concurrency=1), wait=Wait())])
        assert exhaust(backend) == Reservation([], None)
        with reported(backend):
            send(backend, "a")
        assert backend.survey().waits == {QUEUE: 0}
        assert ids(take_all(backend)) == ["a"]

    @pytest.mark.parametrize("ordered", [0, 1])
    def test_a_job_that_waits_gives_up_its_slot_and_its_place(
        self, backend: Backend, ordered: int
    ) -> None:
        backend.push([job(id, group=limited(concurrency=1, ordered=ordered)) for id in "abc"])
        (a,) = take_all(backend)
        with reported(backend):
            suspend(backend, a, Wait(seconds=2 * HOUR))
        held = take_all(backend)
        send(backend, "a")
        for id in "bca":
            assert (ids(held), take_all(backend)) == ([id], [])
            settle(backend, held)
            held = take_all(backend)
