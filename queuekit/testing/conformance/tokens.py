"""However a token goes stale, no write under it changes anything."""

from collections.abc import Callable

import pytest
from msgspec.structs import replace

from queuekit.contracts import Attempts, Backend, Outcome, Reserved
from queuekit.testing.conformance.steps import (
    HOUR,
    QUEUE,
    hold,
    ids,
    job,
    listed,
    snapshot,
    take,
    tally,
)

_STALE = Attempts(9, 9, "stale", "stale")

WRITES: dict[str, Callable[[Backend, Reserved], set[str]]] = {
    "renew": lambda backend, held: backend.renew([held], 2 * HOUR),
    "expire": lambda backend, held: backend.renew([held], 0),
    "keep": lambda backend, held: backend.settle([], [Outcome(held, "keep", _STALE)]),
    "release": lambda backend, held: backend.settle([], [Outcome(held, "release")]),
    "retry": lambda backend, held: backend.settle([], [Outcome(held, "release", _STALE, HOUR)]),
    "fail": lambda backend, held: backend.settle([], [Outcome(held, "fail", _STALE)]),
    "finish": lambda backend, held: backend.settle([held]),
}

ENDINGS: dict[str, Callable[[Backend, Reserved], object]] = {
    "reserved-again": lambda backend, held: take(backend),
    "taken-back": lambda backend, held: hold(backend, "urgent", priority=1),
    "reclaimed": lambda backend, held: backend.reclaim(QUEUE, held.token, crashed=False),
    "removed": lambda backend, held: backend.remove(QUEUE, "ready", [held.id]),
    "finished": WRITES["finish"],
    "released": WRITES["release"],
    "delayed": lambda backend, held: backend.settle([], [Outcome(held, "release", delay=HOUR)]),
    "failed": lambda backend, held: backend.settle([], [Outcome(held, "fail")]),
    "revived": lambda backend, held: (WRITES["fail"](backend, held), backend.revive(QUEUE, ["a"])),
    "pushed-again": lambda backend, held: (backend.settle([held]), hold(backend, held.id)),
}


def _assert_powerless(backend: Backend, held: Reserved) -> None:
    before = snapshot(backend, [held.id]), tally(backend)
    for name, write in WRITES.items():
        assert write(backend, held) == {held.id}, name
        assert (snapshot(backend, [held.id]), tally(backend)) == before, name


class Tokens:
    @pytest.mark.parametrize("ending", ENDINGS)
    def test_a_stale_token_changes_nothing(self, backend: Backend, ending: str) -> None:
        held = hold(backend, "a", 0)
        ENDINGS[ending](backend, held)
        _assert_powerless(backend, held)
        assert backend.reclaim(QUEUE, held.token, crashed=True) == 0

    def test_a_token_is_good_for_its_own_jobs_only(self, backend: Backend) -> None:
        backend.push([job("a"), job("b")])
        (held,) = backend.reserve(QUEUE, 1, "token1", HOUR).jobs
        (neighbour,) = take(backend)
        for wrong in "TOKEN1", "token", "token11", neighbour.token:
            _assert_powerless(backend, replace(held, token=wrong))
        _assert_powerless(backend, replace(held, id="unknown"))
        assert backend.settle([held, neighbour]) == set()

    def test_a_stale_job_does_not_spoil_its_batch(self, backend: Backend) -> None:
        backend.push([job(id) for id in "abcd"])
        a, b, c, d = held = take(backend)
        backend.settle([], [Outcome(a, "release"), Outcome(c, "release")])
        assert ids(take(backend)) == ["a", "c"]
        assert backend.renew(held, 0) == {"a", "c"}
        assert sorted(listed(backend, "ready")) == ["b", "d"]
        assert backend.settle([a, b], [Outcome(c, "fail"), Outcome(d, "fail")]) == {"a", "c"}
        assert tally(backend) == {QUEUE: (0, 0, 2, 1)}

    def test_one_call_may_carry_a_job_under_both_tokens(self, backend: Backend) -> None:
        old = hold(backend, "a", 0)
        (new,) = take(backend)
        assert backend.renew([new, old], HOUR) == {"a"}
        assert backend.settle([old], [Outcome(new, "fail"), Outcome(old, "release")]) == {"a"}
        assert listed(backend, "failed") == ["a"]
