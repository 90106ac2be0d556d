"""Debounced jobs: which dispatch wins, which place it gets, and that their runs never overlap."""

from collections.abc import Callable

import pytest

from queuekit.contracts import Backend, Envelope, Outcome, Signal, Unchanged, Wait
from queuekit.testing.conformance.keys import ENDINGS
from queuekit.testing.conformance.steps import (
    FUTURE,
    HOUR,
    PAST,
    QUEUE,
    hold,
    ids,
    job,
    race,
    reported,
    settle,
    stored,
    take,
    take_all,
    try_settle,
)

Arrive = Callable[[Backend, Envelope], dict[str, str]]


def _pushed(backend: Backend, arriving: Envelope) -> dict[str, str]:
    return backend.push([arriving])


def _woken(backend: Backend, arriving: Envelope) -> dict[str, str]:
    arriving.wait, arriving.delay = Wait(delay=arriving.delay), 0
    backend.push([arriving])
    return backend.signal([Signal(QUEUE, arriving.id)]).duplicates


either_way = pytest.mark.parametrize("arrive", [_pushed, _woken])


class Debouncing:
    @either_way
    def test_a_late_older_dispatch_is_stored_as_cancelled(
        self, backend: Backend, arrive: Arrive
    ) -> None:
        backend.push([job("new", key="dk 1799000000000002", delay=HOUR)])
        assert arrive(backend, job("old", key="dk 1799000000000001l")) == {}
        assert (stored(backend, "new").payload, stored(backend, "old").cancelled) == (b"new", True)
        (outdated,) = take(backend)
        assert arrive(backend, job("same", key="dk 1799000000000002l")) == {"same": "new"}
        assert stored(backend, "new").state == "ready", "The cancelled job must block nothing."
        settle(backend, [outdated])
        assert arrive(backend, job("direct", key="dk 5")) == {"direct": "new"}
        assert [(each.id, each.payload) for each in take(backend)] == [("new", b"direct")]

    def test_stamps_are_compared_within_one_push(self, backend: Backend) -> None:
        stamps = {"a": "2l", "b": "4l", "c": "3l"}
        jobs = [job(id, key=f"dk {stamp}", delay=HOUR) for id, stamp in stamps.items()]
        assert backend.push(jobs) == {"b": "a"}
        assert (stored(backend, "a").payload, stored(backend, "c").cancelled) == (b"b", True)

    @either_way
    def test_a_ready_holder_keeps_its_place(self, backend: Backend, arrive: Arrive) -> None:
        backend.push([job("a", key="dk 1", at=PAST), job("later", at=PAST + 1)])
        assert arrive(backend, job("b", key="dk 2", delay=HOUR)) == {"b": "a"}
        assert [(each.id, each.payload) for each in take(backend, 1)] == [("a", b"b")]

    @either_way
    def test_a_dispatch_with_its_own_time_keeps_that(
        self, backend: Backend, arrive: Arrive
    ) -> None:
        backend.push([job("a", key="dk 1", at=PAST)])
        assert arrive(backend, job("b", key="dk 2t", delay=HOUR)) == {"b": "a"}
        assert take_all(backend) == []
        assert arrive(backend, job("c", key="dk 3")) == {"c": "a"}
        assert ids(take(backend)) == ["a"]

    def test_a_holder_that_was_replaced_in_its_place_has_changed(self, backend: Backend) -> None:
        backend.push([job("a", key="dk 1799000000000001", at=PAST)])
        backend.push([job("b", key="dk 1799000000000002")])
        for stamp, stale in ((1799000000000001, {"a"}), (1799000000000002, set())):
            seen = Unchanged("a", "ready", PAST, False, 0, stamp)
            assert try_settle(backend, removed=["a"], unchanged=[seen]).stale == stale

    @pytest.mark.parametrize("ending", ENDINGS)
    def test_the_next_run_waits_for_the_end_of_the_last(
        self, backend: Backend, ending: str
    ) -> None:
        held = hold(backend, "a", key="dk 1")
        assert backend.push([job("b", key="dk 2")]) == {}
        assert backend.push([job("c", key="dk 3", delay=HOUR)]) == {"c": "b"}
        assert (stored(backend, "b").state, take_all(backend)) == ("waiting", [])
        with reported(backend):
            ENDINGS[ending](backend, held)
        assert [(each.id, each.payload) for each in take(backend)] == [("b", b"c")]

    def test_a_run_that_is_handed_back_or_cancelled_still_blocks(self, backend: Backend) -> None:
        settle(backend, [], [Outcome(hold(backend, "a", key="dk 1"), "release")])
        backend.cancel(QUEUE, ["a"], ["ready"])
        backend.push([job("b", key="dk 2")])
        (cancelled,) = take_all(backend)
        settle(backend, [cancelled])
        assert ids(take(backend)) == ["b"]

    def test_a_successor_yields_to_a_later_dispatch(self, backend: Backend) -> None:
        held = hold(backend, "a", key="dk 1")
        backend.push([job("b", key="dk 2")])
        retry = job("a", key="dk 1lt", at=FUTURE)
        settle(backend, [], [Outcome(held, "replace", successor=retry)])
        assert stored(backend, "a").cancelled
        assert [(each.id, each.payload) for each in take(backend)] == [("b", b"b")]

    def test_a_push_that_races_a_reserve_or_an_end_is_never_stranded(
        self, backend: Backend
    ) -> None:
        def run() -> list[bytes]:
            settle(backend, held := take(backend))
            return [each.payload for each in held]

        def race_once(number: int) -> list[bytes]:
            backend.push([job(f"a{number}", key=f"dk {number}")])
            return race(run, lambda: backend.push([job(f"b{number}", key=f"dk {number}")]))[0]

        for number in range(40):
            assert [*race_once(number), *run()][-1] == b"b%d" % number
            assert not backend.counts()
