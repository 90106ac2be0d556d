"""Groups take turns, and their jobs are otherwise like any others."""

from collections import Counter

import pytest

from queuekit.contracts import BATCH_BYTES, BATCH_JOBS, Backend, Envelope, Outcome
from queuekit.contracts.grouping import GROUPS_A_ROUND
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
    limited,
    listed,
    numbered,
    push_all,
    reported,
    settle,
    stored,
    take,
    take_all,
)


def _backlog(group: str, count: int, priority: int = 0) -> list[Envelope]:
    return [
        job(f"{group}{priority + 100}{id}", group=group, priority=priority)
        for id in numbered(count)
    ]


class Groups:
    def test_groups_take_turns_with_the_jobs_without_one(self, backend: Backend) -> None:
        jobs = [each for group in ("a", "", "b") for each in _backlog(group, 4)]
        backend.push(jobs)
        held = exhaust(backend, 1).jobs
        groups = [each.group for each in held]
        assert sorted(groups[:3]) == ["", "a", "b"]
        assert groups == groups[:3] * 4
        assert ids(sorted(held, key=lambda each: ["a", "", "b"].index(each.group))) == ids(jobs)

    def test_one_reserve_is_shared_evenly(self, backend: Backend) -> None:
        backend.push([*_backlog("a", 50), *_backlog("", 50), *_backlog("b", 2)])
        assert Counter(each.group for each in take(backend, 22)) == {"a": 10, "": 10, "b": 2}

    @pytest.mark.parametrize(("busy", "quiet"), [("a", "b"), ("", "b"), ("a", "")])
    def test_a_backlog_does_not_delay_another_group(
        self, backend: Backend, busy: str, quiet: str
    ) -> None:
        backend.push(_backlog(busy, 50))
        for id in "xyz":
            assert len(take(backend, 3)) == 3
            backend.push([job(id, group=quiet)])
            assert id in ids(take(backend, 1) + take(backend, 1))

    def test_many_groups_each_get_a_turn_before_any_gets_two(self, backend: Backend) -> None:
        names = numbered(2 * GROUPS_A_ROUND + 10)
        push_all(backend, [each for name in names for each in _backlog(name, 3)])
        groups = [each.group for each in exhaust(backend, 70).jobs]
        assert sorted(groups[: len(names)]) == names
        assert len(groups) == 3 * len(names)

    @pytest.mark.parametrize("limit", [1, BATCH_JOBS])
    def test_priority_comes_before_turns(self, backend: Backend, limit: int) -> None:
        ranks = {"a": (-100, 0, 7), "": (-1, 0, 5), "b": (0, 7, 100)}
        jobs = [j for group, own in ranks.items() for rank in own for j in _backlog(group, 2, rank)]
        for each in jobs[::2], jobs[1::2]:
            backend.push(each)
        priorities = {each.id: each.priority for each in jobs}
        found = [priorities[id] for id in ids(exhaust(backend, limit).jobs)]
        assert found == sorted(priorities.values(), reverse=True)

    def test_an_urgent_job_passes_groups_that_wait(self, backend: Backend) -> None:
        backend.push([each for group in "abc" for each in _backlog(group, 3)])
        take(backend, 2)
        backend.push([job("x", group="a", priority=1), job("y", group="b", priority=2)])
        (y,) = take(backend, 1)
        settle(backend, [], [Outcome(y, "release")])
        assert ids(take(backend, 1) + take(backend, 1)) == ["y", "x"]

    def test_groups_belong_to_a_queue_and_are_compared_exactly(self, backend: Backend) -> None:
        names = ["g", "G", "0:g", "-", "%s|{a}'\"\\", "g" * 150, "g" * 149 + "x"]
        groups = [limited(name, concurrency=1) for name in names]
        for queue in "qQ":
            backend.push(
                [job(id, queue, group=g) for id, g in zip(numbered(14), groups * 2, strict=True)]
            )
            assert sorted(each.group for each in exhaust(backend, queue=queue).jobs) == sorted(
                groups
            )

    def test_a_job_that_comes_back_keeps_its_group_and_place(self, backend: Backend) -> None:
        backend.push([job(id, group="g") for id in "abc"])
        (held,) = take(backend, 1)
        settle(backend, [], [Outcome(held, "release", ATTEMPTS)])
        assert ids(take(backend, 1, 0)) == ["a"]
        (held,) = take(backend, 1)
        assert (held.id, held.group) == ("a", "g")
        backend.reclaim(QUEUE, held.token, crashed=False)
        (held,) = take(backend, 1)
        settle(backend, [], [Outcome(held, "release", delay=0.01)])
        eventually(lambda: stored(backend, "a").state == "ready")
        assert ids(take_all(backend)) == ["b", "c", "a"]

    def test_waits_and_watchers_cover_groups(self, backend: Backend) -> None:
        with reported(backend):
            backend.push([job("a", group="g", delay=2 * HOUR)])
        assert about(exhaust(backend).wait, 2 * HOUR)
        with reported(backend):
            backend.push([job("b", group="g")])
        assert backend.survey().waits == {QUEUE: 0}
        backend.pause(QUEUE, None)
        assert (take_all(backend), backend.survey().waits) == ([], {})
        backend.pause(QUEUE, 0)
        (b,) = take_all(backend)
        with reported(backend):
            settle(backend, [], [Outcome(b, "release")])
        (b,) = take_all(backend)
        with reported(backend):
            backend.reclaim(QUEUE, b.token, crashed=False)
        settle(backend, take_all(backend))
        backend.remove(QUEUE, "delayed", ["a"])
        assert exhaust(backend).wait is None
        assert backend.survey().waits == {}

    def test_an_operator_reaches_grouped_jobs(self, backend: Backend) -> None:
        full = limited(concurrency=1)
        hold(backend, "running", group=full)
        ready = [job("a", group=full, at=PAST), job("b", group=full, priority=1), job("c")]
        ready += [job("d", group="h"), job("e", group="h")]
        others = (
            job("delayed", group="h", at=FUTURE),
            job("failed", group="i", at=PAST, failed=True),
        )
        backend.push([*ready, *others])
        assert counted(backend) == {QUEUE: (5, 1, 1, 1)}
        assert (backend.counts()[QUEUE].oldest_ready_seconds or 0) > 24 * HOUR
        whole = backend.browse(QUEUE, "ready", 0, 10)
        assert {j.id: j.group for j in whole} == {j.id: j.group for j in ready}
        assert [j for n in range(0, 8, 2) for j in backend.browse(QUEUE, "ready", n, 2)] == whole
        assert backend.remove(QUEUE, "ready", ["a", "b", "d", "delayed"]) == {"a", "b", "d"}
        assert sorted(listed(backend, "ready")) == sorted(ids(take_all(backend))) == ["c", "e"]
        with reported(backend):
            assert backend.revive(QUEUE, {"failed": None}) == {"failed"}
        assert [(each.id, each.group) for each in take_all(backend)] == [("failed", "i")]
        assert counted(backend) == {QUEUE: (0, 1, 4, 0)}

    def test_large_grouped_jobs_come_a_few_at_a_time(self, backend: Backend) -> None:
        batch, payload = numbered(8), b"x" * (BATCH_BYTES // 2)
        for n, id in enumerate(batch):
            group = limited(str(n % 4), concurrency=2, rate=2, rate_seconds=HOUR)
            backend.push([job(id, group=group, key="s" + id, payload=payload)])
        assert 1 <= len(backend.browse(QUEUE, "ready", 0, 10)) <= 4
        first = take(backend)
        assert 1 <= len(first) <= 4
        # Those that did not fit have spent neither their key nor their group's allowance.
        left = sorted(set(batch) - set(ids(first)))
        assert backend.push([job("x" + id, key="s" + id) for id in left]) == {
            "x" + id: id for id in left
        }
        assert sorted(ids(take_all(backend))) == left
