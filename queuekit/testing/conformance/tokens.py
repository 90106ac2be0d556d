"""However a token goes stale, no write under it changes anything."""

from collections.abc import Callable

import pytest
from msgspec.structs import replace

from queuekit.contracts import Attempts, Backend, Outcome, Reserved, Wait
from queuekit.testing.conformance.steps import (
    HOUR,
    QUEUE,
    counted,
    hold,
    ids,
    job,
    listed,
    settle,
    snapshot,
    take,
    try_settle,
)

_STALE = Attempts(9, 9, "stale", "stale")

WRITES: dict[str, Callable[[Backend, Reserved], set[str]]] = {
    "renew": lambda backend, held: backend.renew([held], 2 * HOUR),
    "expire": lambda backend, held: backend.renew([held], 0),
    "keep": lambda backend, held: try_settle(backend, [], [Outcome(held, "keep", _STALE)]).stale,
    "release": lambda backend, held: try_settle(backend, [], [Outcome(held, "release")]).stale,
    "retry": lambda backend, held: (
        try_settle(backend, [], [Outcome(held, "release", _STALE, HOUR)]).stale
    ),
    "fail": lambda backend, held: try_settle(backend, [], [Outcome(held, "fail", _STALE)]).stale,
    "wait": lambda backend, held: (
        try_settle(backend, [], [Outcome(held, "wait", wait=Wait())]).stale
    ),
    "finish": lambda backend, held: try_settle(backend, [held]).stale,
}

ENDINGS: dict[str, Callable[[Backend, Reserved], object]] = {
    "reserved-again": lambda backend, held: take(backend),
    "taken-back": lambda backend, held: hold(backend, "urgent", priority=1),
    "reclaimed": lambda backend, held: backend.reclaim(QUEUE, held.token, crashed=False),
    "removed": lambda backend, held: backend.remove(QUEUE, "ready", [held.id]),
    "finished": WRITES["finish"],
    "released": WRITES["release"],
    "delayed": lambda backend, held: settle(backend, [], [Outcome(held, "release", delay=HOUR)]),
    "failed": lambda backend, held: settle(backend, [], [Outcome(held, "fail")]),
    "waiting": WRITES["wait"],
    "removed-by-a-settlement": lambda backend, held: settle(backend, removed=[held.id]),
    "revived": lambda backend, held: (
        WRITES["fail"](backend, held),
        backend.revive(QUEUE, {"a": None}),
    ),
    "pushed-again": lambda backend, held: (WRITES["finish"](backend, held), hold(backend, held.id)),
}


def _assert_powerless(backend: Backend, held: Reserved) -> None:
    before = snapshot(backend, [held.id]), counted(backend)
    for name, write in WRITES.items():
        assert write(backend, held) == {held.id}, name
        assert (snapshot(backend, [held.id]), counted(backend)) == before, name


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
        settle(backend, [held, neighbour])

    def test_a_stale_job_does_not_spoil_a_renewal(self, backend: Backend) -> None:
        backend.push([job(id) for id in "abcd"])
        a, _, c, _ = held = take(backend)
        settle(backend, [], [Outcome(a, "release"), Outcome(c, "release")])
        assert ids(take(backend)) == ["a", "c"]
        assert backend.renew(held, 0) == {"a", "c"}
        assert sorted(listed(backend, "ready")) == ["b", "d"]

    def test_one_renewal_may_carry_a_job_under_both_tokens(self, backend: Backend) -> None:
        old = hold(backend, "a", 0)
        (new,) = take(backend)
        assert backend.renew([new, old], 0) == {"a"}
        assert listed(backend, "ready") == ["a"]
