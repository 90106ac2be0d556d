"""Random operations, run on a backend and on `MemoryBackend`, must give the same answers."""

import time
from collections.abc import Callable, Iterable
from itertools import count
from typing import Any

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from msgspec.structs import replace

from queuekit.contracts import Attempts, Backend, Envelope, Outcome, Reserved, State, StoredJob
from queuekit.memory import MemoryBackend
from queuekit.testing.conformance.steps import (
    ATTEMPTS,
    AWKWARD,
    FUTURE,
    HOUR,
    PAST,
    STATES,
    counted,
    job,
    listed,
    snapshot,
    try_settle,
)

LETTERS = "abcdefgh"

SIDES = st.sampled_from([0, 0, 0, 0, 1])
_letters = st.lists(st.sampled_from(LETTERS), min_size=3, unique=True).map(sorted)
SPANS = st.sampled_from([0.0, HOUR])
SOME_ATTEMPTS = st.sampled_from([None, ATTEMPTS, Attempts(1, 0, AWKWARD, "")])
PLACEMENTS: list[dict[str, Any]] = [
    {},
    {"at": PAST},
    {"at": PAST + 1},
    {"delay": 2 * HOUR},
    {"at": FUTURE},
    {"at": PAST, "failed": True},
]
_pushes = st.lists(
    st.tuples(
        st.sampled_from(LETTERS),
        SIDES,
        st.sampled_from([0, 0, 1, -1]),
        SOME_ATTEMPTS,
        st.sampled_from(PLACEMENTS),
    ),
    min_size=4,
    max_size=8,
)


def hours(seconds: float | None) -> int | None:
    """The two clocks differ a little, so spans are compared to the nearest hour."""
    return None if seconds is None else round(seconds / HOUR)


def _comparable(found: StoredJob) -> StoredJob:
    ahead = found.at - time.time()
    return replace(found, at=round(ahead / HOUR)) if abs(ahead) < 24 * HOUR else found


class Machine(RuleBasedStateMachine):
    def __init__(self, backend: Backend, run: int) -> None:
        super().__init__()
        self.backend = backend
        self.model = MemoryBackend(count(time.time(), 0.001).__next__)
        # The store outlives a run, so each run has ids, queues, tokens and records of its own.
        self.name = f"r{run}x"
        self.queues = [f"{self.name}q", f"{self.name}Q"]
        self.serial = count()
        self.leases: list[list[Reserved]] = []

    def teardown(self) -> None:
        """Jobs that stayed would slow down the counts and surveys of every later run."""
        for queue in self.queues:
            self.backend.pause(queue, 0)
            self.backend.reclaim(queue, self.name, crashed=False)
        for found in self.backend.find(self.ids(LETTERS)):
            self.backend.remove(found.queue, found.state, [found.id])

    def agree(self, operation: Callable[[Backend], object]) -> None:
        assert operation(self.backend) == operation(self.model)

    def compare_waits(self, actual: float | None, expected: float | None) -> None:
        assert hours(actual) == hours(expected)

    def id(self, side: int, letter: str) -> str:
        """The id of a job in the first or the second queue."""
        return self.name + "qQ"[side] + letter

    def ids(self, letters: Iterable[str]) -> list[str]:
        return [self.id(side, letter) for letter in letters for side in (0, 1)]

    def pick_lease(self, data: st.DataObject) -> list[Reserved]:
        return data.draw(st.sampled_from(self.leases[::-1][:4]))

    @initialize(pushes=_pushes, seconds=SPANS)
    def start_with_work(self, pushes: list[Any], seconds: float) -> None:
        self.push(pushes)
        self.reserve(0, 2, 0, seconds)

    @rule(pushes=_pushes)
    def push(self, pushes: list[Any]) -> None:
        jobs: list[Envelope] = [
            job(self.id(side, letter), self.queues[side], priority=rank, attempts=past, **place)
            for letter, side, rank, past, place in sorted(pushes, key=lambda p: p[0])
        ]
        self.agree(lambda store: store.push(jobs))

    @rule(side=SIDES, limit=st.integers(1, 4), owner=st.integers(0, 1), seconds=SPANS)
    def reserve(self, side: int, limit: int, owner: int, seconds: float) -> None:
        call = self.queues[side], limit, f"{self.name}{owner}n{next(self.serial)}", seconds
        actual, expected = self.backend.reserve(*call), self.model.reserve(*call)
        assert actual.jobs == expected.jobs
        # After a reserve that found jobs, a backend need not look further to say "try again".
        if not (actual.jobs and actual.wait == 0):
            assert hours(actual.wait) == hours(expected.wait)
        if actual.jobs:
            self.leases.append(actual.jobs)

    @precondition(lambda self: self.leases)
    @rule(data=st.data(), seconds=SPANS)
    def renew(self, data: st.DataObject, seconds: float) -> None:
        held = self.pick_lease(data)
        self.agree(lambda store: store.renew(held, seconds))

    @precondition(lambda self: self.leases)
    @rule(
        data=st.data(),
        action=st.sampled_from(["release", "fail", "keep"]),
        attempts=SOME_ATTEMPTS,
        delay=st.none() | SPANS,
    )
    def settle(
        self, data: st.DataObject, action: Any, attempts: Attempts | None, delay: float | None
    ) -> None:
        # One outcome a call: the contract does not say that several share one reading of the clock.
        first, *others = data.draw(st.permutations(self.pick_lease(data)))
        outcome = Outcome(first, action, attempts, delay if action == "release" else None)
        done = others[: data.draw(st.integers(0, len(others)))]
        self.agree(lambda store: try_settle(store, done, [outcome]))

    @rule(side=SIDES, attempts=SOME_ATTEMPTS, delay=st.none() | st.just(0.0))
    def retry(self, side: int, attempts: Attempts | None, delay: float | None) -> None:
        """Chance alone seldom releases a job that then has rivals for its place."""
        self.reserve(side, 1, 0, HOUR)
        if self.leases:
            outcome = Outcome(self.leases[-1][0], "release", attempts, delay)
            self.agree(lambda store: try_settle(store, [], [outcome]))

    @precondition(lambda self: self.leases)
    @rule(data=st.data())
    def finish(self, data: st.DataObject) -> None:
        held = self.pick_lease(data)
        self.agree(lambda store: try_settle(store, held))

    @rule(side=SIDES, owner=st.integers(0, 1), crashed=st.booleans())
    def reclaim(self, side: int, owner: int, crashed: bool) -> None:
        prefix = f"{self.name}{owner}"
        self.agree(lambda store: store.reclaim(self.queues[side], prefix, crashed=crashed))

    @rule(side=SIDES, seconds=st.sampled_from([0, 0, 0, HOUR, None]))
    def pause(self, side: int, seconds: float | None) -> None:
        self.agree(lambda store: store.pause(self.queues[side], seconds))

    @rule(side=SIDES, state=st.sampled_from(STATES), chosen=_letters)
    def remove(self, side: int, state: State, chosen: list[str]) -> None:
        self.agree(lambda store: store.remove(self.queues[side], state, self.ids(chosen)))

    @rule(side=SIDES, chosen=_letters)
    def revive(self, side: int, chosen: list[str]) -> None:
        self.agree(lambda store: store.revive(self.queues[side], dict.fromkeys(self.ids(chosen))))

    @rule(key=st.sampled_from("kK"), value=st.binary(max_size=4), seconds=st.none() | SPANS)
    def record(self, key: str, value: bytes, seconds: float | None) -> None:
        self.agree(lambda store: store.write_record(self.name, key, value, seconds))
        self.agree(lambda store: {k: r.value for k, r in store.read_records(self.name).items()})

    @rule(side=SIDES)
    def inspect(self, side: int) -> None:
        queue = self.queues[side]
        self.agree(lambda store: counted(store).get(queue))
        self.compare_waits(
            *(store.survey().waits.get(queue) for store in (self.backend, self.model))
        )
        self.agree(lambda store: queue in store.survey().paused)
        self.agree(lambda store: [listed(store, state, queue) for state in ("delayed", "failed")])
        self.agree(lambda store: [sorted(listed(store, s, queue)) for s in STATES])

    @invariant()
    def the_same_jobs_are_stored(self) -> None:
        self.agree(lambda store: [_comparable(j) for j in snapshot(store, self.ids(LETTERS))])


def explore(machine: type[Machine], backend: Backend, examples: int) -> None:
    runs = count()

    class Run(machine):  # type: ignore[misc, valid-type]
        def __init__(self) -> None:
            super().__init__(backend, next(runs))

    run_state_machine_as_test(
        Run,
        settings=settings(
            max_examples=examples,
            stateful_step_count=20,
            phases=[Phase.generate],  # Shrinking takes minutes on a real store.
            derandomize=True,
            database=None,
            deadline=None,
            report_multiple_bugs=False,
            suppress_health_check=list(HealthCheck),
        ),
    )


class RandomRuns:
    random_runs = 25
    """How many runs each comparison with the model makes. A subclass can raise it."""


class AgainstTheModel(RandomRuns):
    def test_random_operations_match_the_model(self, backend: Backend) -> None:
        explore(Machine, backend, self.random_runs)
