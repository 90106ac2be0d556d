"""Reserving, renewing, settling and reclaiming, with a token that is good."""

import time

import pytest

from queuekit.contracts import BATCH_JOBS, Attempts, Backend, Outcome, Wait
from queuekit.testing.conformance.steps import (
    ATTEMPTS,
    HOUR,
    PAST,
    QUEUE,
    counted,
    eventually,
    hold,
    ids,
    job,
    listed,
    numbered,
    push_all,
    send,
    settle,
    snapshot,
    stamping,
    stored,
    take,
    token,
)


class Leases:
    def test_a_leased_job_is_not_reserved_again(self, backend: Backend) -> None:
        backend.push([job("a"), job("b", "other")])
        with stamping(backend, "a", HOUR):
            assert ids(take(backend)) == ["a"]
        assert take(backend) == []
        assert (stored(backend, "a").state, stored(backend, "a").attempts) == ("running", None)

    def test_a_lease_runs_out(self, backend: Backend) -> None:
        hold(backend, "a", 0.05)
        assert ids(eventually(lambda: take(backend))) == ["a"]

    def test_each_expiry_adds_an_attempt_and_a_crash(self, backend: Backend) -> None:
        backend.push([job("a"), job("b", attempts=Attempts(5, 2, "error", "notes"))])
        take(backend, seconds=0)
        for n in 1, 2, 3:
            assert [held.attempts for held in take(backend, seconds=0)] == [
                Attempts(n, n),
                Attempts(5 + n, 2 + n, "error", "notes"),
            ]

    def test_an_expiry_is_counted_once_while_the_job_waits(self, backend: Backend) -> None:
        hold(backend, "a", 0)
        backend.push([job("x", priority=1), job("y", priority=1)])
        assert ids(take(backend, 1) + take(backend, 1)) == ["x", "y"]
        assert take(backend)[0].attempts == Attempts(1, 1)

    def test_a_renewal_counts_from_now(self, backend: Backend) -> None:
        held = hold(backend, "a")
        for seconds, state in (2 * HOUR, "running"), (HOUR, "running"), (0, "ready"):
            with stamping(backend, "a", seconds):
                assert backend.renew([held], seconds) == set()
            assert stored(backend, "a").state == state

    def test_a_renewal_saves_an_expired_lease(self, backend: Backend) -> None:
        assert backend.renew([hold(backend, "a", 0)], HOUR) == set()
        assert take(backend) == []
        assert stored(backend, "a").attempts is None

    def test_a_renewal_leaves_other_tokens_alone(self, backend: Backend) -> None:
        first, _ = hold(backend, "a"), hold(backend, "b")
        backend.renew([first], 0)
        assert ids(take(backend)) == ["a"]

    @pytest.mark.parametrize("seconds", [HOUR, 0], ids=["live", "expired"])
    def test_one_settle_applies_every_outcome(self, backend: Backend, seconds: float) -> None:
        names = ["a", "b", "c", "d", "e"]
        backend.push([job(id) for id in names])
        done, released, delayed, failed, kept = take(backend, seconds=seconds)
        outcomes = [
            Outcome(released, "release", Attempts(1)),
            Outcome(delayed, "release", Attempts(2), HOUR),
            Outcome(failed, "fail", Attempts(3)),
            Outcome(kept, "keep", Attempts(4)),
        ]
        settle(backend, [done], outcomes)
        assert [(found.id, found.state, found.attempts) for found in snapshot(backend, names)] == [
            ("b", "ready", Attempts(1)),
            ("c", "delayed", Attempts(2)),
            ("d", "failed", Attempts(3)),
            ("e", "running" if seconds else "ready", Attempts(4)),
        ]

    def test_one_renewal_spans_queues_and_tokens(self, backend: Backend) -> None:
        held = [hold(backend, id, queue=queue) for id, queue in zip("abcd", "xyxy", strict=True)]
        assert backend.renew(held, 0) == set()
        assert counted(backend) == {"x": (2, 0, 0, 0), "y": (2, 0, 0, 0)}
        for done, failed in zip(held[:2], held[2:], strict=True):
            settle(backend, [done], [Outcome(failed, "fail")])
        assert counted(backend) == {"x": (0, 0, 0, 1), "y": (0, 0, 0, 1)}

    def test_settling_part_of_a_lease_leaves_the_rest(self, backend: Backend) -> None:
        backend.push([job("a"), job("b"), job("c")])
        a, b, c = take(backend)
        settle(backend, [a], [Outcome(b, "release")])
        assert ids(take(backend)) == ["b"]
        assert backend.renew([c], 0) == set()
        assert ids(take(backend)) == ["c"]

    def test_an_outcome_without_attempts_leaves_it(self, backend: Backend) -> None:
        held = hold(backend, "a", attempts=ATTEMPTS)
        settle(backend, [], [Outcome(held, "keep")])
        settle(backend, [], [Outcome(held, "release")])
        settle(backend, [], [Outcome(take(backend)[0], "fail")])
        assert (stored(backend, "a").state, stored(backend, "a").attempts) == ("failed", ATTEMPTS)

    def test_an_outcome_replaces_the_whole_attempts(self, backend: Backend) -> None:
        settle(
            backend, [], [Outcome(hold(backend, "a", attempts=ATTEMPTS), "release", Attempts(1))]
        )
        assert take(backend)[0].attempts == Attempts(1)

    def test_a_release_adds_no_attempts(self, backend: Backend) -> None:
        settle(backend, [], [Outcome(hold(backend, "a", 0), "release")])
        assert take(backend)[0].attempts is None

    def test_keep_leaves_the_lease_as_it_is(self, backend: Backend) -> None:
        held = hold(backend, "a")
        deadline = stored(backend, "a").at
        for _ in range(2):  # The second write changes nothing, and still is not stale.
            settle(backend, [], [Outcome(held, "keep", ATTEMPTS)])
        assert stored(backend, "a").at == deadline
        settle(backend, [], [Outcome(held, "release")])
        assert take(backend)[0].attempts == ATTEMPTS

    def test_a_delayed_release_counts_from_now(self, backend: Backend) -> None:
        held = hold(backend, "a", at=PAST)
        with stamping(backend, "a", 2 * HOUR):
            settle(backend, [], [Outcome(held, "release", delay=2 * HOUR)])
        assert take(backend) == []

    def test_a_failed_job_stays_failed(self, backend: Backend) -> None:
        held = hold(backend, "a", 0, at=PAST)
        with stamping(backend, "a"):
            settle(backend, [], [Outcome(held, "fail", ATTEMPTS)])
        assert take(backend) == []
        assert backend.reclaim(QUEUE, held.token, crashed=True) == 0
        assert listed(backend, "failed") == ["a"]

    @pytest.mark.parametrize("crashed", [True, False])
    def test_reclaim_takes_back_the_tokens_with_a_prefix(
        self, backend: Backend, crashed: bool
    ) -> None:
        backend.push([*(job(id) for id in "abcdef"), job("g", "other")])
        for limit, owner in (2, "w1x"), (1, "W1x"), (1, "xw1"), (1, "w2x"):
            backend.reserve(QUEUE, limit, owner, HOUR)
        backend.reserve(QUEUE, 1, "w1", 0)
        backend.reserve("other", 1, "w1y", HOUR)
        assert backend.reclaim(QUEUE, "w1", crashed=crashed) == 3
        assert backend.reclaim(QUEUE, "w1", crashed=crashed) == 0
        attempts = Attempts(1, 1) if crashed else None
        assert [(held.id, held.attempts) for held in take(backend)] == [
            (i, attempts) for i in "abf"
        ]
        assert stored(backend, "g").state == "running"

    def test_reclaim_is_not_limited_to_a_batch(self, backend: Backend) -> None:
        count = BATCH_JOBS + 200
        push_all(backend, [job(id) for id in numbered(count)])
        for _ in range(6):
            backend.reserve(QUEUE, count // 6, token("dead"), HOUR)
        assert backend.reclaim(QUEUE, "dead", crashed=False) == count
        assert counted(backend) == {QUEUE: (count, 0, 0, 0)}

    @pytest.mark.parametrize("group", ["", "g"])
    def test_a_reserve_says_how_long_each_job_was_ready(self, backend: Backend, group: str) -> None:
        now = time.time()
        backend.push([job("a", at=now - HOUR, priority=1, group=group), job("b", priority=2)])
        backend.push([job("c", at=now - 2 * HOUR), job("d", at=PAST, priority=-1, wait=Wait())])
        send(backend, "d")
        hours: dict[str, int] = {}
        for _ in range(4):
            found = backend.reserve(QUEUE, 10, token(), HOUR)
            assert all(seconds >= 0 for seconds in found.waited)
            rounded = (round(seconds / HOUR) for seconds in found.waited)
            hours.update(zip(ids(found.jobs), rounded, strict=True))
        assert hours == {"a": 1, "b": 0, "c": 2, "d": 0}
