"""Jobs come by priority, then by the time at which they became ready, then by id."""

from queuekit.contracts import BATCH_JOBS, Attempts, Backend, Outcome
from queuekit.testing.conformance.steps import (
    HOUR,
    PAST,
    QUEUE,
    eventually,
    ids,
    job,
    listed,
    numbered,
    settle,
    stored,
    take,
    token,
)


class Ordering:
    def test_priority_then_time_then_id(self, backend: Backend) -> None:
        expected = [
            job("z", priority=100),
            job("y", priority=10, at=PAST + 5),
            job("x", priority=9, at=PAST),
            job("w", at=PAST),
            job("b", at=PAST + 0.000001),
            job("c", at=PAST + 0.000001),
            job("a"),
            job("v", priority=-1, at=PAST),
            job("u", priority=-100, at=PAST - 5),
        ]
        backend.push(expected[::-1])
        assert ids(take(backend, 2) + take(backend, 3) + take(backend)) == ids(expected)

    def test_ids_are_ordered_as_ascii(self, backend: Backend) -> None:
        expected = ["10", "9", "A", "Z", "a", "a0", "b"]
        backend.push([job(id, at=PAST) for id in reversed(expected)])
        assert ids(take(backend, 4) + take(backend)) == expected

    def test_order_is_kept_across_calls(self, backend: Backend) -> None:
        batch = numbered(30)
        for start in range(0, 30, 3):
            backend.push([job(id) for id in batch[start : start + 3]])
        assert [ids(take(backend, 7)) for _ in range(5)] == [
            batch[start : start + 7] for start in range(0, 30, 7)
        ]

    def test_a_later_push_with_a_smaller_id_comes_later(self, backend: Backend) -> None:
        for id in "cba":
            backend.push([job(id)])
        assert ids(take(backend)) == ["c", "b", "a"]

    def test_a_newcomer_can_go_ahead_of_jobs_already_taken(self, backend: Backend) -> None:
        backend.push([job("a"), job("b"), job("c")])
        settle(backend, take(backend, 1))
        backend.push([job("old", at=PAST), job("urgent", priority=1)])
        assert ids(take(backend)) == ["urgent", "old", "b", "c"]

    def test_priority_does_not_hasten_a_delayed_job(self, backend: Backend) -> None:
        backend.push([job("a", priority=100, delay=HOUR), job("b", priority=-100)])
        assert ids(take(backend)) == ["b"]

    def test_a_due_job_is_ready_as_of_its_due_time(self, backend: Backend) -> None:
        backend.push([job("due", delay=0.05), job("low", delay=0.05, priority=-1)])
        eventually(lambda: not listed(backend, "delayed"))
        backend.push([job("after"), job("before", at=PAST)])
        assert ids(take(backend)) == ["before", "due", "after", "low"]

    def test_a_release_gives_a_job_its_old_place(self, backend: Backend) -> None:
        backend.push([job("d", priority=1), job("c", at=PAST), job("a"), job("b")])
        held = take(backend, 3)
        backend.renew(held, HOUR)
        settle(backend, [], [Outcome(each, "release") for each in reversed(held)])
        assert stored(backend, "c").at == PAST
        assert ids(take(backend)) == ["d", "c", "a", "b"]

    def test_a_release_with_no_time_to_wait_goes_behind_its_equals(self, backend: Backend) -> None:
        backend.push([job("a", priority=1), job("b", priority=1), job("c")])
        settle(backend, [], [Outcome(take(backend, 1)[0], "release", delay=0)])
        assert ids(take(backend)) == ["b", "a", "c"]

    def test_expired_leases_go_back_to_their_old_places(self, backend: Backend) -> None:
        backend.push([job(id, at=PAST + n) for n, id in enumerate("edcba")])
        first, second = take(backend, 2), take(backend, 2)
        backend.renew(second, 0)
        backend.renew(first, 0)
        backend.push([job("urgent", priority=1), job("between", at=PAST + 0.5)])
        assert ids(take(backend, 2) + take(backend)) == ["urgent", "e", "between", *"dcba"]

    def test_an_expired_lease_keeps_its_priority(self, backend: Backend) -> None:
        backend.push([job("high", priority=5), job("low", priority=-5)])
        take(backend, seconds=0)
        backend.push([job("plain", at=PAST)])
        assert ids(take(backend)) == ["high", "plain", "low"]

    def test_reclaimed_jobs_go_back_to_their_old_places(self, backend: Backend) -> None:
        backend.push([job(id, at=PAST + n) for n, id in enumerate("cba")])
        backend.reserve(QUEUE, 2, "dead1", HOUR)
        backend.reclaim(QUEUE, "dead", crashed=True)
        assert ids(take(backend)) == ["c", "b", "a"]

    def test_one_reserve_takes_back_a_whole_batch(self, backend: Backend) -> None:
        batch = numbered(BATCH_JOBS)
        backend.push([job(id) for id in batch])
        held = [each for _ in range(10) for each in take(backend, BATCH_JOBS // 10)]
        backend.renew(held, 0)
        assert ids(take(backend, 1)) == batch[:1]
        assert backend.renew(held, HOUR) == set(batch)
        assert {found.attempts for found in backend.find(batch)} == {Attempts(1, 1)}

    def test_one_reserve_sees_a_whole_batch_of_due_jobs(self, backend: Backend) -> None:
        *others, last = numbered(BATCH_JOBS)
        backend.push([*(job(id, delay=0.2) for id in others), job(last, delay=0.2, priority=1)])
        eventually(lambda: not backend.counts()[QUEUE].delayed)
        assert ids(take(backend, 2)) == [last, others[0]]

    def test_the_order_holds_between_large_reserves(self, backend: Backend) -> None:
        """A store may take short cuts while it works through a backlog."""
        backlog = numbered(500)
        backend.push([job(id, at=PAST) for id in backlog] + [job("last", priority=-1, at=PAST - 9)])
        assert ids(take(backend, 200)) == backlog[:200]

        newcomers = [job("urgent", priority=1), job("early", at=PAST - 1)]
        backend.push([*newcomers, job("due", priority=2, delay=0.01), job("later", delay=HOUR / 2)])
        eventually(lambda: stored(backend, "due").state == "ready")
        assert ids(take(backend, 200)) == ["due", "urgent", "early", *backlog[200:397]]

        rest = backend.reserve(QUEUE, 200, token(), HOUR)
        assert ids(rest.jobs) == [*backlog[397:], "last"]
        assert rest.wait is not None
        assert rest.wait <= HOUR / 2
