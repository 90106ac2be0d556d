"""Random waits, signals, cancellations and whole settlements, in a queue and its side queue."""

from functools import partial
from typing import Any

from hypothesis import strategies as st
from hypothesis.stateful import initialize, invariant, precondition, rule
from msgspec.structs import replace

from queuekit.contracts import (
    Backend,
    Block,
    Filter,
    Outcome,
    Result,
    Settlement,
    Signal,
    State,
    Wait,
)
from queuekit.contracts.queues import side_queue
from queuekit.testing.conformance.model import LETTERS, SIDES, Machine, RandomRuns, explore
from queuekit.testing.conformance.steps import (
    FUTURE,
    HOUR,
    PAST,
    STATES,
    block,
    ids,
    job,
    results_of,
    scanned,
    signals_of,
    try_settle,
)

_LETTER = st.sampled_from(LETTERS)
_AT_MOST_ONE = st.lists(_LETTER, max_size=1)
_NAMES = st.sampled_from("stu")
_WAITS = st.builds(
    Wait,
    weight=st.sampled_from([1, 1, 2, 3]),
    seconds=st.sampled_from([None, None, 0.0, 2 * HOUR]),
    fails=st.booleans(),
    delay=st.sampled_from([0.0, 0.0, 2 * HOUR]),
    not_before=st.sampled_from([None, None, PAST, FUTURE]),
)
_WAITING = st.dictionaries(st.tuples(_LETTER, SIDES), _WAITS, min_size=3, max_size=6)
_SIGNALS = st.tuples(st.sampled_from(["", *"ssttuu"]), st.binary(max_size=2), st.integers(0, 2))
_RESULTS = st.tuples(st.sampled_from("rs"), st.sampled_from([0.0, HOUR, HOUR]), st.booleans())


class _SettlementMachine(Machine):
    """The contract does not say that one call reads the clock once. So the jobs that one call makes
    ready come in the order of their ids, which gives them the same order either way."""

    def __init__(self, backend: Backend, run: int) -> None:
        super().__init__(backend, run)
        self.queues[1] = side_queue(self.queues[0])
        self.run = run
        self.blocks: list[str] = []

    def signal_for(self, side: int, letter: str, content: tuple[str, bytes, int]) -> Signal:
        return Signal(self.queues[side], self.id(side, letter), *content)

    def new_block(self) -> Block:
        new = block(self.run << 32 | next(self.serial))
        self.blocks.append(new.key)
        return new

    @initialize(waits=_WAITING, seconds=st.sampled_from([0.0, HOUR, HOUR]))
    def start_with_work(self, waits: Any, seconds: float) -> None:
        self.push([(letter, 0, 0, None, {}) for letter in LETTERS[:3]])
        self.reserve(0, 2, 0, seconds)
        self.push_waiting(waits)

    @rule(waits=_WAITING)
    def push_waiting(self, waits: dict[tuple[str, int], Wait]) -> None:
        self.push([(*place, 0, None, {"wait": wait}) for place, wait in sorted(waits.items())])

    @rule(sent=st.lists(st.tuples(_LETTER, SIDES, _SIGNALS), min_size=3, max_size=8))
    def signal(self, sent: list[Any]) -> None:
        signals = [self.signal_for(side, letter, content) for letter, side, content in sorted(sent)]
        self.agree(lambda store: store.signal(signals))

    @precondition(lambda self: self.leases)
    @rule(data=st.data(), wait=_WAITS, consumed=st.sets(_NAMES), aware=st.booleans())
    def wait(self, data: st.DataObject, wait: Wait, consumed: set[str], aware: bool) -> None:
        held = data.draw(st.sampled_from(self.pick_lease(data)))
        outcome = Outcome(replace(held, cancelled=aware), "wait", wait=wait)
        names = [(held.id, name) for name in sorted(consumed)]
        self.agree(lambda store: try_settle(store, [], [outcome], consumed=names))

    @rule(
        side=SIDES,
        chosen=st.sets(_LETTER, min_size=2),
        states=st.sets(st.sampled_from(STATES), min_size=2),
        terminate=st.booleans(),
    )
    def cancel(self, side: int, chosen: set[str], states: set[State], terminate: bool) -> None:
        call = self.queues[side], self.ids(sorted(chosen)), states
        self.agree(lambda store: sorted(ids(store.cancel(*call, terminate=terminate))))
        # A survey may also name jobs that have left their lease.
        leased, named = self.model.survey().cancelled, self.backend.survey().cancelled
        assert {id: named.get(id) for id in leased} == leased

    @precondition(lambda self: self.leases)
    @rule(data=st.data(), side=SIDES, content=_SIGNALS, result=_RESULTS, wait=st.none() | _WAITS)
    def settle_everything(
        self, data: st.DataObject, side: int, content: Any, result: Any, wait: Wait | None
    ) -> None:
        held = self.pick_lease(data)[: data.draw(st.integers(0, 2))]
        pushed, signalled = sorted([data.draw(_LETTER), data.draw(_LETTER)])
        queue = held[0].queue if held else self.queues[0]
        removed = {self.id(self.queues.index(queue), each) for each in data.draw(_AT_MOST_ONE)}
        result_id, seconds, exclusive = result
        settlement = Settlement(
            queue,
            done=held[:1],
            removed=sorted(removed - set(ids(held))),
            outcomes=[Outcome(each, "release") for each in held[1:]],
            jobs=[job(self.id(side, pushed), self.queues[side], wait=wait)],
            signals=[self.signal_for(side, signalled, content)],
            results=[Result(self.name + result_id, content[1], seconds, exclusive)],
            history=self.new_block(),
        )
        self.agree(lambda store: store.settle(settlement))
        self.agree(lambda store: results_of(store, self.name + "r", self.name + "s"))
        self.agree(lambda store: store.list_history(3, queue=self.queues[0]))

    @precondition(lambda self: self.blocks)
    @rule(count=st.integers(1, 2))
    def merge_blocks(self, count: int) -> None:
        call = self.queues[0], self.blocks[-count:], self.new_block()
        self.agree(lambda store: store.replace_history(*call))
        self.agree(lambda store: store.read_history(store.list_history(9, queue=self.queues[0])))

    @rule(side=SIDES, state=st.sampled_from(STATES), limit=st.integers(2, 4))
    def scan(self, side: int, state: State, limit: int) -> None:
        call = self.queues[side], state, Filter(), limit
        self.agree(lambda store: set(ids(scanned(partial(store.scan, *call)))))

    @invariant()
    def the_same_signals_are_stored(self) -> None:
        wanted = self.ids(LETTERS)
        self.agree(lambda store: [signals_of(store, *wanted, queue=q) for q in self.queues])


class SettlementsAgainstTheModel(RandomRuns):
    def test_random_waits_and_settlements_match_the_model(self, backend: Backend) -> None:
        explore(_SettlementMachine, backend, self.random_runs)
