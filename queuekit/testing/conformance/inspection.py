"""Counting, browsing and finding."""

import time

import pytest
from msgspec.structs import replace

from queuekit.contracts import SMALL_PAYLOAD, Backend, Counts, State, StoredJob, Wait
from queuekit.testing.conformance.steps import (
    ATTEMPTS,
    EACH,
    FUTURE,
    HOUR,
    PAST,
    QUEUE,
    STATES,
    about,
    counted,
    eventually,
    hold,
    ids,
    job,
    listed,
    numbered,
    one_of_each,
    settle,
    snapshot,
    stamping,
    stored,
    take,
)


class Inspection:
    def test_an_empty_store_shows_nothing(self, backend: Backend) -> None:
        assert backend.counts() == {}
        assert backend.find(["a"]) == []
        assert [listed(backend, state) for state in STATES] == [[]] * len(STATES)

    def test_a_job_is_shown_whole(self, backend: Backend) -> None:
        backend.push([job("a", headers="h", priority=-7, at=PAST, attempts=ATTEMPTS)])
        expected = StoredJob("a", QUEUE, "shop.ship", b"a", "h", -7, "ready", PAST, ATTEMPTS)
        assert backend.find(["a"]) == backend.browse(QUEUE, "ready", 0, 10) == [expected]

    def test_counts_browse_and_find_agree_on_states(self, backend: Backend) -> None:
        one_of_each(backend)
        backend.push([job("elsewhere", "other")])
        assert counted(backend) == {QUEUE: (3, 1, 1, 1, 1), "other": (1, 0, 0, 0)}
        found = snapshot(backend)
        assert {each.id: each.state for each in found} == EACH
        for state in STATES:
            page = sorted(backend.browse(QUEUE, state, 0, 10), key=lambda each: each.id)
            assert page == [each for each in found if each.state == state]

    def test_a_job_is_ready_once_due_without_a_reserve(self, backend: Backend) -> None:
        backend.push([job("a", delay=0.05)])
        eventually(lambda: stored(backend, "a").state == "ready")
        assert counted(backend) == {QUEUE: (1, 0, 0, 0)}
        assert (listed(backend, "ready"), listed(backend, "delayed")) == (["a"], [])
        assert about(backend.counts()[QUEUE].oldest_ready_seconds, 0)

    def test_an_expired_lease_shows_when_it_ended(self, backend: Backend) -> None:
        with stamping(backend, "a"):
            hold(backend, "a", 0, at=PAST)

    def test_reading_takes_no_lease_back(self, backend: Backend) -> None:
        leases = one_of_each(backend)
        before = snapshot(backend)
        backend.counts()
        backend.survey()
        for state in STATES:
            listed(backend, state)
        assert snapshot(backend) == before
        assert stored(backend, "expired").attempts is None
        assert backend.renew(list(leases.values()), HOUR) == set()

    def test_an_emptied_queue_is_not_counted(self, backend: Backend) -> None:
        settle(backend, [hold(backend, "a")])
        assert backend.counts() == {}

    def test_the_oldest_ready_job_is_of_any_priority(self, backend: Backend) -> None:
        hold(backend, "running", at=PAST - HOUR)
        backend.push([job("failed", at=PAST - HOUR, failed=True), job("delayed", delay=HOUR)])
        assert backend.counts() == {QUEUE: Counts(0, 1, 1, 1, None)}
        backend.push([job("new", priority=5), job("old", at=PAST, priority=-5)])
        assert about(backend.counts()[QUEUE].oldest_ready_seconds, time.time() - PAST)

    @pytest.mark.parametrize("state", ["delayed", "failed"])
    def test_browsing_by_time_then_id(self, backend: Backend, state: State) -> None:
        start, failed = (PAST, True) if state == "failed" else (FUTURE, False)
        places = [("a", 2, 9), ("c", 1, 5), ("b", 1, 0), ("Z", 1, 0), ("d", 0, -9)]
        backend.push([job(id, at=start + n, priority=p, failed=failed) for id, n, p in places])
        assert listed(backend, state) == ["d", "Z", "b", "c", "a"]

    def test_ready_jobs_are_browsed_in_the_order_of_reserve(self, backend: Backend) -> None:
        backend.push([job(id, priority=n % 3 - 1) for n, id in enumerate(numbered(12))])
        backend.push([job("a")])
        assert listed(backend, "ready") == ids(take(backend))

    @pytest.mark.parametrize("state", STATES)
    def test_pages_cover_a_state_once(self, backend: Backend, state: State) -> None:
        backend.push([job(id, priority=n % 3) for n, id in enumerate(numbered(20))])
        for seconds in HOUR, HOUR, 0:
            take(backend, 5, seconds)
        for id in numbered(8):
            backend.push([job(f"d{id}", at=FUTURE), job(f"f{id}", at=PAST, failed=True)])
            backend.push([job(f"w{id}", wait=Wait())])
        backend.push([job("due", at=PAST)])
        whole = listed(backend, state)
        assert len(set(whole)) == len(whole) == getattr(backend.counts()[QUEUE], state)
        for offset in range(0, len(whole) + 6, 3):
            assert ids(backend.browse(QUEUE, state, offset, 3)) == whole[offset : offset + 3]

    def test_find_looks_in_every_queue(self, backend: Backend) -> None:
        backend.push([job("a", "one"), job("b", "two"), job("c", "two")])
        found = snapshot(backend, ["b", "unknown", "a", "b"])
        assert [(each.queue, each.id) for each in found] == [("one", "a"), ("two", "b")]

    def test_find_can_leave_out_large_payloads(self, backend: Backend) -> None:
        small, large = b"x" * SMALL_PAYLOAD, b"x" * (SMALL_PAYLOAD + 1)
        backend.push([job("a", payload=small), job("b", payload=large, headers="h", key="fk")])
        a, b = snapshot(backend, "ab")
        assert (a.payload, b.payload) == (small, large)
        found = sorted(backend.find(["a", "b"], small=True), key=lambda each: each.id)
        assert found == [a, replace(b, payload=b"")]
