"""The outcome that deletes a job and pushes its successor in one step."""

from typing import Any

from queuekit.contracts import Backend, Outcome, Reserved
from queuekit.testing.conformance.steps import (
    ATTEMPTS,
    HOUR,
    QUEUE,
    counted,
    hold,
    ids,
    job,
    limited,
    reported,
    settle,
    stamping,
    stored,
    take,
    take_all,
    try_settle,
)


def _by(held: Reserved, **fields: Any) -> Outcome:
    return Outcome(held, "replace", successor=job(held.id, held.queue, **fields))


class Replacing:
    def test_a_successor_gets_the_old_place_and_nothing_else(self, backend: Backend) -> None:
        backend.push([job("b", headers="h", attempts=ATTEMPTS, key="fk", group="g")])
        place = stored(backend, "b").at
        (held,) = take(backend)
        with reported(backend):
            settle(backend, [], [_by(held, name="next", payload=b"\n\xff")])
        assert stored(backend, "b").at == place
        backend.push([job("a")])
        b, _ = take_all(backend)
        assert b == Reserved("b", QUEUE, b.token, "next", b"\n\xff")

    def test_a_successor_can_be_delayed(self, backend: Backend) -> None:
        backend.push([job(id, group=limited(concurrency=1, ordered=1)) for id in "ab"])
        (a,) = take_all(backend)
        with stamping(backend, "a", HOUR):
            settle(backend, [], [_by(a, delay=HOUR, group=a.group)])
        assert ids(take_all(backend)) == ["b"]

    def test_a_stale_token_replaces_nothing(self, backend: Backend) -> None:
        stale = hold(backend, "a", 0)
        backend.push([job("b")])
        _, b = take(backend)
        outcomes = [_by(stale, payload=b"1", key="sk"), _by(b, payload=b"2")]
        assert try_settle(backend, [], outcomes).stale == {"a"}
        assert [stored(backend, id).payload for id in "ab"] == [b"a", b"b"]
        assert backend.push([job("d", key="sk")]) == {}

    def test_successors_take_keys_and_join_groups(self, backend: Backend) -> None:
        backend.push([job("a", key="f1"), *map(job, "bcde")])
        keys, group = ["f1", "f1", "d2", "d2", ""], limited(concurrency=2)
        pairs = zip(take(backend), keys, strict=True)
        settle(backend, [], [_by(held, key=key, group=group) for held, key in pairs])
        assert counted(backend) == {QUEUE: (3, 0, 0, 0)}
        assert [(each.id, each.payload) for each in take_all(backend)] == [("a", b"a"), ("c", b"d")]
        assert backend.push([job("f", key="f1")]) == {"f": "a"}
