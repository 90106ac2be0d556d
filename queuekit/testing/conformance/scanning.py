"""Searching one state of a queue, page by page."""

from functools import partial
from typing import Any

import pytest
from msgspec.structs import replace

from queuekit.contracts import (
    BATCH_BYTES,
    BATCH_JOBS,
    Backend,
    Envelope,
    Filter,
    Page,
    State,
    StoredJob,
    Wait,
)
from queuekit.testing.conformance.steps import (
    AWKWARD,
    EACH,
    FUTURE,
    HOUR,
    PAST,
    QUEUE,
    STATES,
    ids,
    job,
    numbered,
    one_of_each,
    pages,
    push_all,
    scanned,
    settle,
    snapshot,
    take,
    take_all,
)


def _scan(
    backend: Backend, state: State, limit: int = BATCH_JOBS, only: Filter | None = None
) -> list[StoredJob]:
    found = pages(partial(backend.scan, QUEUE, state, only or Filter(), limit))
    assert max(map(len, found)) <= limit
    return [each for page in found for each in page]


def _fill(backend: Backend, state: State, jobs: list[Envelope]) -> None:
    """Store the jobs in that state."""
    fields: dict[State, dict[str, Any]] = {
        "delayed": {"at": FUTURE},
        "waiting": {"wait": Wait()},
        "failed": {"at": PAST, "failed": True},
    }
    push_all(backend, [replace(each, **fields.get(state, {})) for each in jobs])
    if state == "running":
        take_all(backend)


class Scanning:
    def test_a_scan_shows_jobs_as_find_does(self, backend: Backend) -> None:
        assert [_scan(backend, state) for state in STATES] == [[]] * len(STATES)
        one_of_each(backend)
        others = [job("grouped", group="g", key="fk", priority=3, cancelled=True)]
        others += [job("overdue", at=PAST, wait=Wait(1, 5)), job("x", "other")]
        others += [job("lapsed", at=PAST, wait=Wait(1, 5, True)), job("timed", wait=Wait(1, HOUR))]
        backend.push(others)
        before = snapshot(backend, [*EACH, *ids(others)])
        for state in STATES:
            expected = {j.id: j for j in before if (j.queue, j.state) == (QUEUE, state)}
            for limit in 1, 10:
                assert {each.id: each for each in _scan(backend, state, limit)} == expected
        assert snapshot(backend, ids(before)) == before

    @pytest.mark.parametrize("state", ["ready", "delayed", "failed"])
    def test_a_scan_gives_the_latest_first(self, backend: Backend, state: State) -> None:
        start, failed = FUTURE if state == "delayed" else PAST, state == "failed"
        places = [("a", 2), ("c", 1.000001), ("b0", 1), ("b", 1), ("Z", 1), ("9", 1), ("d", 0)]
        backend.push([job(id, at=start + n, failed=failed) for id, n in sorted(places)])
        for limit in 1, 2, 10:
            assert ids(_scan(backend, state, limit)) == [id for id, _ in places]

    def test_ready_jobs_are_in_order_within_a_priority_and_group(self, backend: Backend) -> None:
        lines = [(priority, group) for priority in (-1, 0, 5) for group in ("", "g", "h")]
        for n, (priority, group) in enumerate(lines):
            backend.push([job(f"{id}{n}", priority=priority, group=group) for id in "abc"])
        found = _scan(backend, "ready", 2)
        for n, line in enumerate(lines):
            assert [j.id for j in found if (j.priority, j.group) == line] == [
                f"{i}{n}" for i in "cba"
            ]

    @pytest.mark.parametrize("state", STATES)
    def test_a_filter_drops_no_job_that_matches(self, backend: Backend, state: State) -> None:
        names = {"a": "shop.Ship", "b": AWKWARD, "c": "x.shop.Ship.y", "d": "other"}
        payloads = {"a": b'{"id":8,"to":"%_"}', "b": b"\xff\0\\(.*[\n", "c": b"8", "d": b""}
        _fill(backend, state, [job(id, name=names[id], payload=payloads[id]) for id in names])
        expected = {
            Filter("shop.Ship"): "ac",
            Filter(AWKWARD): "b",
            Filter("🦀 'a'"): "b",
            Filter("\\n \\u"): "b",
            Filter(payload=(b"8",)): "ac",
            Filter(payload=(b"\0\\(.*[\n", b"\xff")): "b",
            Filter("Ship", (b'"%_"', b'"id":8')): "a",
        }
        for only, matching in expected.items():
            assert set(ids(_scan(backend, state, 2, only))) >= set(matching), only

    @pytest.mark.parametrize("state", ["ready", "failed"])
    def test_a_scan_goes_on_past_many_jobs_that_do_not_match(
        self, backend: Backend, state: State
    ) -> None:
        batch = numbered(2 * BATCH_JOBS + 100)
        rare = {batch[0], batch[BATCH_JOBS], batch[-1]}
        _fill(backend, state, [job(id, name="rare" if id in rare else "common") for id in batch])
        assert set(ids(_scan(backend, state, 500, Filter("rare")))) >= rare

    @pytest.mark.parametrize("state", STATES)
    def test_a_scan_misses_no_job_while_others_come_and_go(
        self, backend: Backend, state: State
    ) -> None:
        batch = numbered(12)
        backend.push([job(id) for id in batch] if state == "running" else [])
        leases = {each.id: each for _ in range(4) for each in take(backend, 3)}
        _fill(backend, state, [job(id) for id in batch])

        def take_page(cursor: str) -> Page[StoredJob]:
            page = backend.scan(QUEUE, state, Filter(), 2, cursor)
            backend.remove(QUEUE, state, ids(page.items))
            if done := [leases.pop(id) for id in ids(page.items) if id in leases]:
                settle(backend, done)
            backend.renew(list(leases.values()), 2 * HOUR)
            if not cursor:
                _fill(backend, state, [job("a"), job("z")])
            return page

        assert set(ids(scanned(take_page))) >= set(batch)

    def test_a_scan_gives_large_jobs_a_few_at_a_time(self, backend: Backend) -> None:
        batch, payload = numbered(10), b"x" * (BATCH_BYTES // 2)
        for id in batch:
            backend.push([job(id, payload=payload)])
        found = pages(partial(backend.scan, QUEUE, "ready", Filter(), BATCH_JOBS))
        assert max(map(len, found)) <= 8
        assert [j.id for page in found for j in page if j.payload == payload] == batch[::-1]
