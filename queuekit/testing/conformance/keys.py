"""Unique keys: who holds one, for how long, and what becomes of a duplicate."""

from collections.abc import Callable

import pytest
from msgspec.structs import replace

from queuekit.contracts import BATCH_JOBS, Backend, Outcome, Reserved
from queuekit.contracts.uniqueness import DEBOUNCED, FINISHED, FREED, STARTED
from queuekit.testing.conformance.steps import (
    ATTEMPTS,
    FUTURE,
    HOUR,
    PAST,
    QUEUE,
    counted,
    hold,
    ids,
    job,
    listed,
    numbered,
    reported,
    settle,
    stored,
    take,
    take_all,
    try_settle,
)

MODES = STARTED, DEBOUNCED, FINISHED


def _remove_expired(backend: Backend, held: Reserved) -> object:
    backend.renew([held], 0)
    return backend.remove(held.queue, "ready", [held.id])


def _remove_retrying(backend: Backend, held: Reserved) -> object:
    settle(backend, [], [Outcome(held, "release", delay=HOUR)])
    return backend.remove(held.queue, "delayed", [held.id])


def _remove_reclaimed(backend: Backend, held: Reserved) -> object:
    backend.reclaim(held.queue, held.token, crashed=True)
    return backend.remove(held.queue, "ready", [held.id])


ENDINGS: dict[str, Callable[[Backend, Reserved], object]] = {
    "done": lambda backend, held: settle(backend, [held]),
    "failed": lambda backend, held: settle(backend, [], [Outcome(held, "fail", failure=True)]),
    "replaced": lambda backend, held: settle(
        backend,
        [],
        [Outcome(held, "replace", successor=job(held.id, held.queue, at=PAST, failed=True))],
    ),
    "expired": _remove_expired,
    "retrying": _remove_retrying,
    "reclaimed": _remove_reclaimed,
}
"""The ways in which a leased job can come to hold nothing any more."""


class Keys:
    def test_a_duplicate_is_not_stored(self, backend: Backend) -> None:
        pairs = [(a, b) for a in MODES for b in MODES if b != DEBOUNCED or a == FINISHED]
        for first, second in pairs:
            name = first + second
            assert backend.push([job(f"a{name}", key=first + name)]) == {}
            before = stored(backend, f"a{name}")
            assert backend.push([job(f"b{name}", key=second + name)]) == {f"b{name}": f"a{name}"}
            assert stored(backend, f"a{name}") == before
        assert counted(backend) == {QUEUE: (len(pairs), 0, 0, 0)}

    def test_keys_belong_to_a_queue_and_are_compared_exactly(self, backend: Backend) -> None:
        names = ["k", "K", "k" * 32, "k" * 31 + "x"]
        jobs = [job(q + name, q, key=STARTED + name) for name in names for q in "qQ"]
        assert backend.push(jobs) == {}
        duplicates = [replace(each, id="x" + each.id) for each in jobs]
        assert backend.push(duplicates) == {"x" + id: id for id in ids(jobs)}

    def test_duplicates_within_one_push(self, backend: Backend) -> None:
        keys = {"a": "s1", "b": "s1", "c": "", "d": "d2", "e": "d2", "f": "d2", "g": "s2"}
        jobs = [job(id, key=key) for id, key in keys.items()]
        assert backend.push([*jobs, jobs[0]]) == {"b": "a", "e": "d", "f": "d", "g": "d"}
        found = [(each.id, each.payload, each.key) for each in take(backend)]
        assert found == [("a", b"a", "s1"), ("c", b"c", ""), ("d", b"f", "d2")]

    def test_a_full_batch_of_keys(self, backend: Backend) -> None:
        batch = numbered(BATCH_JOBS)
        duplicates = [job("x" + id, key=FINISHED + id) for id in batch]
        assert backend.push([job(id, key=FINISHED + id) for id in batch]) == {}
        held = take_all(backend)
        assert backend.push(duplicates) == {"x" + id: id for id in batch}
        settle(backend, held)
        assert backend.push(duplicates) == {}

    def test_a_stored_id_is_no_duplicate_and_takes_no_key(self, backend: Backend) -> None:
        hold(backend, "a", key="s1")
        backend.push([job("b", key="d2")])
        assert backend.push([job("a", key="s1"), job("b", key="d2", payload=b"new")]) == {}
        assert backend.push([job("b", key="s3")]) == {}
        assert backend.push([job("c", key="s1"), job("d", key="s3")]) == {}
        assert [each.payload for each in take(backend)] == [b"b", b"c", b"d"]

    def test_failed_and_freed_jobs_take_no_key(self, backend: Backend) -> None:
        idle = [job("a", key="s1", at=PAST, failed=True), job("b", key=FREED + "1")]
        assert backend.push([*idle, job("c", key="f1")]) == {}
        assert backend.push([replace(each, id="x" + each.id) for each in idle]) == {}
        assert backend.revive(QUEUE, {"a": None}) == {"a"}
        assert [stored(backend, id).key for id in "abc"] == ["x1", "x1", "f1"]
        settle(backend, [each for each in take(backend) if each.id != "c"])
        assert backend.push([job("d", key="f1")]) == {"d": "c"}

    @pytest.mark.parametrize("mode", MODES)
    def test_a_key_is_free_after_every_ending(self, backend: Backend, mode: str) -> None:
        for name, end in ENDINGS.items():
            end(backend, hold(backend, name, queue=name, key=mode + "k"))
            assert backend.push([job("next", name, key=mode + "k")]) == {}, name
            assert backend.remove(name, "ready", ["next"]) == {"next"}
            assert backend.push([job("later", name, key=mode + "k", at=FUTURE)]) == {}
            assert backend.remove(name, "delayed", ["later"]) == {"later"}
            assert backend.push([job("last", name, key=mode + "k")]) == {}

    def test_an_ending_leaves_a_later_job_its_key(self, backend: Backend) -> None:
        for name, end in ENDINGS.items():
            held = hold(backend, name, queue=name, key="sk")
            assert backend.push([job("later", name, key="sk")]) == {}
            end(backend, held)
            assert backend.push([job("third", name, key="sk")]) == {"third": "later"}, name

    def test_a_retry_runs_beside_a_later_job_with_its_key(self, backend: Backend) -> None:
        held = hold(backend, "a", key="sk")
        assert (held.key, stored(backend, "a").key) == ("sk", "xk")
        assert backend.push([job("b", key="dk", at=FUTURE)]) == {}
        settle(backend, [], [Outcome(held, "release", ATTEMPTS, 0)])
        assert ids(take(backend, seconds=0)) == ["a"]
        assert [(each.id, each.key) for each in take(backend)] == [("a", "sk")]
        assert backend.push([job("c", key="dk")]) == {"c": "b"}
        assert [(each.id, each.payload) for each in take(backend)] == [("b", b"c")]

    def test_a_key_can_be_held_until_the_job_is_finished(self, backend: Backend) -> None:
        duplicate, stale = [job("b", key="fk")], hold(backend, "a", 0, key="fk")
        assert backend.push(duplicate) == {"b": "a"}
        (held,) = take(backend)
        assert (
            try_settle(backend, [stale]).stale
            == try_settle(backend, [], [Outcome(stale, "fail")]).stale
            == {"a"}
        )
        assert backend.push(duplicate) == {"b": "a"}
        settle(backend, [], [Outcome(held, "release", ATTEMPTS, HOUR)])
        assert backend.push(duplicate) == {"b": "a"}
        assert stored(backend, "a").key == "fk"

    def test_a_debounced_job_replaces_the_holder(self, backend: Backend) -> None:
        backend.push([job("a", key="dk", priority=5, group="old", attempts=ATTEMPTS, headers="h")])
        assert backend.push([job("b", key="dk", name="other", at=FUTURE)]) == {"b": "a"}
        found = stored(backend, "a")
        assert (found.name, found.payload, found.headers) == ("other", b"b", "")
        assert (found.at, found.priority, found.attempts, found.group) == (FUTURE, 0, None, "")
        assert take_all(backend) == []
        with reported(backend):
            assert backend.push([job("c", key="dk", group="new")]) == {"c": "a"}
        assert (listed(backend, "ready"), counted(backend)) == (["a"], {QUEUE: (1, 0, 0, 0)})
        assert [(each.payload, each.group) for each in take_all(backend)] == [(b"c", "new")]

    @pytest.mark.parametrize("mode", MODES)
    def test_a_revived_job_takes_its_key_again(self, backend: Backend, mode: str) -> None:
        settle(backend, [], [Outcome(hold(backend, "a", key=mode + "k"), "fail")])
        backend.push([job("b", key=mode + "k", at=PAST, failed=True)])
        assert [stored(backend, id).key for id in "ab"] == [mode + "k"] * 2
        revived = backend.revive(QUEUE, {"a": None, "b": None})
        assert revived == ({"a", "b"} if mode == STARTED else {"a"})
        assert stored(backend, "a").key == mode + "k"
        assert backend.push([job("c", key="sk")]) == {"c": "a"}
        assert set(ids(take(backend))) == revived
