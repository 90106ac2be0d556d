"""What a group's limits allow, and when a group that they hold back goes on."""

import time

import pytest

from queuekit.contracts import Backend, Outcome, Reserved
from queuekit.contracts.grouping import GROUPS_A_ROUND
from queuekit.testing.conformance.keys import ENDINGS
from queuekit.testing.conformance.steps import (
    ATTEMPTS,
    HOUR,
    PATIENCE,
    QUEUE,
    about,
    counted,
    eventually,
    exhaust,
    ids,
    job,
    limited,
    numbered,
    reported,
    settle,
    stored,
    take,
    take_all,
    token,
    try_settle,
)

ORDERED = limited(concurrency=1, ordered=1)


def _start(backend: Backend, group: str, names: str, queue: str = QUEUE) -> list[Reserved]:
    backend.push([job(id, queue, group=group) for id in names])
    return exhaust(backend, queue=queue).jobs


def _waits(backend: Backend, seconds: float) -> bool:
    """Whether nothing can be reserved, and both a reserve and a survey say for how long."""
    found = exhaust(backend)
    waits = found.wait, backend.survey().waits.get(QUEUE)
    return not found.jobs and all(about(wait, seconds) for wait in waits)


def _failures(jobs: list[Reserved]) -> list[Outcome]:
    return [Outcome(each, "fail", failure=True) for each in jobs]


class GroupLimits:
    def test_a_full_group_holds_back_only_its_own_jobs(self, backend: Backend) -> None:
        group = limited(concurrency=2)
        a, b = _start(backend, group, "abcd")
        backend.push([job("urgent", group=group, priority=9), job("x"), job("y", group="h")])
        assert sorted(ids(take_all(backend))) == ["x", "y"]
        assert _waits(backend, HOUR)
        assert counted(backend) == {QUEUE: (3, 0, 4, 0)}
        settle(backend, [a], [Outcome(b, "keep", ATTEMPTS)])
        assert backend.survey().waits == {QUEUE: 0}
        assert [(each.id, each.attempts) for each in take_all(backend)] == [("urgent", None)]

    @pytest.mark.parametrize("ordered", [0, 1])
    def test_every_ending_frees_one_slot(self, backend: Backend, ordered: int) -> None:
        for name, end in ENDINGS.items():
            (held,) = _start(backend, limited(concurrency=1, ordered=ordered), "abc", name)
            with reported(backend, name):
                end(backend, held)
            assert ids(exhaust(backend, queue=name).jobs) == ["b"], name

    def test_a_job_that_waits_for_a_retry_fills_no_slot(self, backend: Backend) -> None:
        (a,) = _start(backend, limited(concurrency=1), "abc")
        with reported(backend):
            settle(backend, [], [Outcome(a, "release", delay=2 * HOUR)])
        assert ids(take_all(backend)) == ["b"]

    def test_a_late_holder_frees_no_slot(self, backend: Backend) -> None:
        (stale,) = _start(backend, limited(concurrency=1), "abc")
        backend.renew([stale], 0)
        (held,) = take_all(backend)
        assert held.id == "a"
        assert (
            try_settle(backend, [stale]).stale
            == try_settle(backend, [], _failures([stale])).stale
            == {"a"}
        )
        assert _waits(backend, HOUR)
        settle(backend, [held])
        assert ids(take_all(backend)) == ["b"]

    def test_stale_leases_among_many_free_no_slot(self, backend: Backend) -> None:
        names = numbered(2 * GROUPS_A_ROUND + 10)
        backend.push([job(n + id, group=limited(id, concurrency=1)) for n in "abc" for id in names])
        first = take(backend, 1)
        held = exhaust(backend, GROUPS_A_ROUND).jobs
        assert sorted(ids(first + held)) == ["a" + id for id in names]
        assert _waits(backend, HOUR)
        backend.renew(first, 0)
        again = take_all(backend)
        assert try_settle(backend, [*held, *first]).stale == set(ids(first))
        assert take_all(backend) == []
        settle(backend, held)
        held = exhaust(backend, GROUPS_A_ROUND).jobs
        assert sorted(each.id[1:] for each in held + again) == names
        assert {each.id[0] for each in held} == {"b"}

    def test_the_limits_of_the_latest_push_apply(self, backend: Backend) -> None:
        (a,) = _start(backend, limited(concurrency=1), "abcde")
        with reported(backend):
            backend.push([job("f", group=limited(concurrency=3))])
        b, c = take_all(backend)
        assert _start(backend, limited(concurrency=2), "g") == []
        settle(backend, [a])
        assert take_all(backend) == []
        settle(backend, [b, c])
        assert ids(take_all(backend)) == ["d", "e"]

    def test_a_rate_counts_every_run_and_outlives_the_jobs(self, backend: Backend) -> None:
        group = limited(rate=3, rate_seconds=2 * HOUR)
        settle(backend, [], [Outcome(each, "release") for each in _start(backend, group, "a")])
        settle(backend, take_all(backend))
        assert take_all(backend) == []
        held = _start(backend, group, "bc")
        assert ids(held) == ["b"]
        settle(backend, held)
        assert _waits(backend, 2 * HOUR)
        assert _start(backend, group, "d") == []

    def test_a_job_that_has_not_started_spends_none_of_a_rate(self, backend: Backend) -> None:
        a, b, c = _start(backend, limited(rate=3, rate_seconds=2 * HOUR), "abcdef")
        a.unstarted = b.unstarted = c.unstarted = True
        with reported(backend):
            settle(backend, [a], [Outcome(b, "release"), Outcome(c, "keep", ATTEMPTS)])
        assert try_settle(backend, [], [Outcome(b, "release")]).stale == {"b"}
        held = take_all(backend)
        assert ids(held) == ["b", "d"]
        c.unstarted = False
        settle(backend, [*held, c])
        assert _waits(backend, 2 * HOUR)

    def test_a_refund_leaves_the_other_starts_as_they_are(self, backend: Backend) -> None:
        group = limited(rate=2, rate_seconds=2 * HOUR)
        backend.push([job(id, group=group) for id in "abc"])
        (a,) = backend.reserve(QUEUE, 1, token(), HOUR).jobs
        (b,) = backend.reserve(QUEUE, 1, token(), HOUR, 3 * HOUR).jobs
        assert about(b.counted_until - a.counted_until, 3 * HOUR)
        a.unstarted = True
        settle(backend, [a, b])
        held = take_all(backend)
        assert ids(held) == ["c"]
        settle(backend, held)
        backend.push([job("d", group=group)])
        assert _waits(backend, 5 * HOUR)

    def test_a_start_that_no_longer_counts_is_not_refunded(self, backend: Backend) -> None:
        (a,) = _start(backend, limited(rate=1, rate_seconds=0.05), "a")
        backend.push([job(id, group=limited(rate=1, rate_seconds=0.05)) for id in "bc"])
        (b,) = eventually(lambda: backend.reserve(QUEUE, 1, token(), HOUR, 2 * HOUR).jobs)
        a.unstarted = True
        settle(backend, [a, b])
        assert _waits(backend, 2 * HOUR)

    def test_a_rate_is_a_sliding_window(self, backend: Backend) -> None:
        rate, seconds = 3, 0.15
        group = limited(rate=rate, rate_seconds=seconds)
        starts: list[tuple[float, float]] = []  # Each start lies between these two times.
        deadline = time.monotonic() + PATIENCE
        for batch in numbered(9)[:1], numbered(9)[1:]:
            backend.push([job(id, group=group) for id in batch])
            goal = len(starts) + len(batch)
            while len(starts) < goal:
                assert time.monotonic() < deadline
                before, held = time.monotonic(), take(backend)
                starts += [(before, time.monotonic())] * len(held)
                assert {each.attempts for each in held} <= {None}
                time.sleep(min(backend.survey().waits[QUEUE], seconds))
            time.sleep(0 if len(starts) > 1 else seconds / 2)
        spans = [late[1] - early[0] for early, late in zip(starts, starts[rate:], strict=False)]
        assert [span for span in spans if span < seconds * 0.99] == []

    def test_an_ordered_group_waits_for_a_retry(self, backend: Backend) -> None:
        (a,) = _start(backend, ORDERED, "abc")
        for delay in None, 0, 0.02:
            settle(backend, [], [Outcome(a, "release", ATTEMPTS, delay)])
            (a,) = eventually(lambda: take(backend))
            assert (a.id, a.attempts) == ("a", ATTEMPTS)
        backend.renew([a], 0)
        (a,) = take_all(backend)
        settle(backend, [], [Outcome(a, "release", delay=2 * HOUR)])
        assert stored(backend, "a").state == "delayed"
        assert _start(backend, ORDERED, "d") == []
        assert _waits(backend, 2 * HOUR)
        with reported(backend):
            backend.remove(QUEUE, "delayed", ["a"])
        assert ids(take_all(backend)) == ["b"]

    def test_a_retry_holds_back_an_ordered_job_that_comes_later(self, backend: Backend) -> None:
        (a,) = _start(backend, ORDERED, "a")
        settle(backend, [], [Outcome(a, "release", delay=2 * HOUR)])
        assert take_all(backend) == _start(backend, ORDERED, "b") == []
        assert _waits(backend, 2 * HOUR)

    def test_a_revived_job_goes_to_the_back_of_an_ordered_group(self, backend: Backend) -> None:
        (a,) = _start(backend, ORDERED, "abc")
        settle(backend, [], [Outcome(a, "release", delay=0)])
        settle(backend, [], _failures(take_all(backend)))
        backend.revive(QUEUE, {"a": None})
        for id in "bca":
            held = take_all(backend)
            assert ids(held) == [id]
            settle(backend, held)

    def test_a_group_rests_after_its_errors(self, backend: Backend) -> None:
        group = limited(errors=3, errors_seconds=2 * HOUR)
        a, b, c, d = _start(backend, group, "abcd")
        settle(
            backend, [a], [Outcome(b, "fail"), Outcome(c, "release", delay=9 * HOUR, failure=True)]
        )
        # Only one more may start, because it and d could bring the errors to three.
        (e,) = _start(backend, group, "efg")
        settle(backend, [], _failures([d]))
        assert try_settle(backend, [], _failures([a])).stale == {"a"}
        settle(backend, [e])
        (f,) = take_all(backend)
        settle(backend, [], _failures([f]))
        assert _waits(backend, 2 * HOUR)
        backend.remove(QUEUE, "ready", ["g"])
        assert take_all(backend) == _start(backend, group, "h") == []

    def test_a_rest_ends_with_its_window(self, backend: Backend) -> None:
        (a,) = _start(backend, limited(concurrency=1, errors=1, errors_seconds=0.1), "ab")
        start = time.monotonic()
        settle(backend, [], _failures([a]))
        (b,) = eventually(lambda: [] if backend.survey().waits[QUEUE] else take(backend))
        assert (b.id, b.attempts) == ("b", None)
        assert time.monotonic() - start >= 0.099
