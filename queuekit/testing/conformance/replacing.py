"""The outcome that deletes a job and pushes its successor in one step."""

from typing import Any

from queuekit.contracts import Backend, Outcome, Reserved
from queuekit.testing.conformance.steps import (
    HISTORY,
    HOUR,
    QUEUE,
    hold,
    ids,
    job,
    limited,
    reported,
    stamping,
    stored,
    take,
    take_all,
    tally,
)


def _by(held: Reserved, **fields: Any) -> Outcome:
    return Outcome(held, "replace", successor=job(held.id, held.queue, **fields))


class Replacing:
    def test_a_successor_gets_the_old_place_and_nothing_else(self, backend: Backend) -> None:
        backend.push([job("b", headers="h", attempts=HISTORY, key="fk", group="g")])
        place = stored(backend, "b").at
        (held,) = take(backend)
        with reported(backend):
            assert backend.settle([], [_by(held, name="next", payload=b"\n\xff")]) == set()
        assert stored(backend, "b").at == place
        backend.push([job("a")])
        b, _ = take_all(backend)
        assert b == Reserved("b", QUEUE, b.token, "next", b"\n\xff")

    def test_a_successor_can_be_delayed(self, backend: Backend) -> None:
        backend.push([job(id, group=limited(concurrency=1, ordered=1)) for id in "ab"])
        (a,) = take_all(backend)
        with stamping(backend, "a", HOUR):
            backend.settle([], [_by(a, delay=HOUR, group=a.group)])
        assert ids(take_all(backend)) == ["b"]

    def test_a_stale_token_replaces_nothing(self, backend: Backend) -> None:
        stale = hold(backend, "a", 0)
        backend.push([job("b"), job("c", "other")])
        _, b = take(backend)
        (c,) = take(backend, queue="other")
        outcomes = [_by(stale, payload=b"1", key="sk"), _by(b, payload=b"2"), _by(c, payload=b"3")]
        assert backend.settle([], outcomes) == {"a"}
        assert [stored(backend, id).payload for id in "abc"] == [b"a", b"2", b"3"]
        assert backend.push([job("d", key="sk")]) == {}

    def test_successors_take_keys_and_join_groups(self, backend: Backend) -> None:
        backend.push([job("a", key="f1"), *map(job, "bcde")])
        keys, group = ["f1", "f1", "d2", "d2", ""], limited(concurrency=2)
        pairs = zip(take(backend), keys, strict=True)
        assert backend.settle([], [_by(held, key=key, group=group) for held, key in pairs]) == set()
        assert tally(backend) == {QUEUE: (3, 0, 0, 0)}
        assert [(each.id, each.payload) for each in take_all(backend)] == [("a", b"a"), ("c", b"d")]
        assert backend.push([job("f", key="f1")]) == {"f": "a"}
