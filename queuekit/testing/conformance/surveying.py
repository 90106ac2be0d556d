"""How long a worker is told to wait, and pausing."""

import pytest

from queuekit.contracts import Backend, Outcome, Reservation, Survey
from queuekit.testing.conformance.steps import (
    HOUR,
    PAST,
    QUEUE,
    SKEW,
    about,
    counted,
    eventually,
    hold,
    ids,
    job,
    one_of_each,
    settle,
    snapshot,
    stored,
    take,
    token,
)


def _reserve(backend: Backend) -> Reservation:
    return backend.reserve(QUEUE, 1, token(), HOUR)


class Surveying:
    def test_an_empty_store_has_nothing_to_wait_for(self, backend: Backend) -> None:
        assert _reserve(backend) == Reservation([], None)
        assert backend.survey() == Survey({}, set(), {})

    def test_finished_and_failed_jobs_are_not_waited_for(self, backend: Backend) -> None:
        settle(backend, [hold(backend, "a")], [Outcome(hold(backend, "b"), "fail")])
        assert backend.survey().waits == {}
        assert _reserve(backend) == Reservation([], None)

    def test_there_is_no_wait_while_more_is_ready(self, backend: Backend) -> None:
        backend.push([job("a"), job("b", priority=-1), job("c", delay=HOUR)])
        assert _reserve(backend).wait == 0

    def test_a_reserve_counts_its_own_lease(self, backend: Backend) -> None:
        backend.push([job("a")])
        wait = backend.reserve(QUEUE, 10, token(), HOUR).wait
        assert wait is not None
        assert 0 <= wait <= HOUR + SKEW

    @pytest.mark.parametrize(("lease", "delay"), [(HOUR, 2 * HOUR), (2 * HOUR, HOUR)])
    def test_the_wait_ends_with_the_first_lease_or_delay(
        self, backend: Backend, lease: float, delay: float
    ) -> None:
        hold(backend, "a", lease)
        backend.push([job("b", delay=delay), job("c", delay=3 * HOUR, priority=9), job("d", "x")])
        assert about(_reserve(backend).wait, HOUR)
        assert about(backend.survey().waits[QUEUE], HOUR)

    def test_a_survey_covers_every_queue(self, backend: Backend) -> None:
        hold(backend, "a", queue="running")
        hold(backend, "b", 0, queue="expired")
        backend.push([job("c", "ready"), job("d", "due", delay=0.01)])
        backend.push([job("e", "delayed", delay=HOUR), job("f", "failed", at=PAST, failed=True)])
        eventually(lambda: stored(backend, "d").state == "ready")
        waits = backend.survey().waits
        assert about(waits.pop("running"), HOUR)
        assert about(waits.pop("delayed"), HOUR)
        assert waits == {"expired": 0, "ready": 0, "due": 0}

    @pytest.mark.parametrize("seconds", [None, HOUR])
    def test_a_reserve_changes_nothing_in_a_paused_queue(
        self, backend: Backend, seconds: float | None
    ) -> None:
        leases = one_of_each(backend)
        backend.pause(QUEUE, seconds)
        before = snapshot(backend)
        assert _reserve(backend) == Reservation([], None)
        assert snapshot(backend) == before
        assert backend.survey() == Survey({}, {QUEUE}, {})
        assert backend.renew([leases["expired"]], HOUR) == set()

    def test_a_pause_stops_only_that_queues_reserves(self, backend: Backend) -> None:
        a, b = hold(backend, "a"), hold(backend, "b")
        backend.pause(QUEUE, None)
        backend.push([job("c")])
        settle(backend, [a])
        assert backend.reclaim(QUEUE, b.token, crashed=False) == 1
        hold(backend, "d", queue="other")
        assert counted(backend) == {QUEUE: (2, 0, 0, 0), "other": (0, 0, 1, 0)}
        backend.pause(QUEUE, 0)
        assert backend.survey().paused == set()
        assert ids(take(backend)) == ["b", "c"]

    def test_a_queue_can_be_paused_before_it_has_jobs(self, backend: Backend) -> None:
        backend.pause(QUEUE, None)
        backend.pause("other", 0)
        assert backend.survey().paused == {QUEUE}
        assert backend.counts() == {}
        backend.push([job("a")])
        assert take(backend) == []

    def test_the_latest_pause_decides_when_it_ends(self, backend: Backend) -> None:
        backend.push([job("a")])
        backend.pause(QUEUE, None)
        backend.pause(QUEUE, 0.05)
        assert ids(eventually(lambda: take(backend))) == ["a"]
        assert backend.survey().paused == set()
