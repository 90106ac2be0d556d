"""Random nested workflows as plain data. A workflow's number fixes its plan, so the producer, the
handlers and the audit each make the same one."""

from dataclasses import dataclass, field
from functools import lru_cache
from random import Random
from zlib import crc32

QUEUES = ("default", "steps", "other")
"""A cluster of three shards starts with each of these on a different one."""

STEP_BITS, DIGEST_BITS = 12, 20
"""A step's number is its workflow's, followed by so many bits. A note can add a digest to that."""


@dataclass
class Step:
    number: int
    queue: str
    takes_value: bool = False
    fails: bool = False
    adds: list["Node"] = field(default_factory=list)
    """The members that it adds to its batch."""
    is_added: bool = False
    padding: int = 0

    def value(self, given: object) -> int:
        """Added members come in no fixed order, so they all return the same."""
        return 0 if self.is_added else digest([self.number, given])


@dataclass
class Chain:
    steps: list["Node"]


@dataclass
class Batch:
    members: list["Node"]
    callbacks: dict[str, Step]
    allow_failures: bool = False


Node = Step | Chain | Batch


def digest(value: object) -> int:
    return crc32(repr(value).encode()) % (1 << DIGEST_BITS)


class Plan:
    def __init__(self, number: int) -> None:
        """The low 16 bits of `number` count its producer's workflows."""
        self.steps: dict[int, Step] = {}
        self._number, self._random = number, Random(number)
        random, serial = self._random, number & 0xFFFF
        # On Redis, only a workflow that keeps to one queue is stored in one write.
        self._queues = random.choice([QUEUES, QUEUES, [random.choice(QUEUES)]])
        self._failure_rate = random.choice([0, 0, 0.1])
        self.cancel_after = random.choice([0, 0.1, 0.2, 0.5, *[None] * 8])
        """Seconds from its dispatch until its producer cancels it."""
        self.root: Node = random.choice([self._chain, self._chain, self._batch])(3, False, False)
        if serial % 20 == 2:
            self._enlarge([self._padded_batch() for _ in range(6)])
        elif serial % 200 == 31:
            self._enlarge([self._step(True, False) for _ in range(1050)])

    def _enlarge(self, members: list[Node]) -> None:
        """Add a batch that one write cannot hold, because of its bytes or its number of jobs."""
        self.root = Chain([self._step(False, False), Batch(members, self._callbacks()), self.root])

    def _padded_batch(self) -> Batch:
        """Only callbacks are padded. They are never cancelled, and a large job that is cancelled
        while idle leaves a record without its arguments, by which the audit knows a step."""
        callbacks = {name: self._step(False, False) for name in ("catch", "finally_")}
        for step in callbacks.values():
            step.padding = 110_000
        return Batch([self._step(True, False)], callbacks)

    def _node(self, depth: int, has_value: bool, may_add: bool) -> Node:
        """`has_value` is whether a step comes before it. `may_add` is whether it is in a batch
        that takes more members."""
        if not depth or self._random.random() < 0.45:
            return self._step(has_value, may_add)
        return self._random.choice([self._chain, self._batch])(depth, has_value, may_add)

    def _step(self, has_value: bool, may_add: bool) -> Step:
        random, number = self._random, self._number << STEP_BITS | len(self.steps)
        step = self.steps[number] = Step(number, random.choice(self._queues))
        step.takes_value = has_value and random.random() < 0.7
        step.fails = random.random() < self._failure_rate
        if may_add and random.random() < 0.2:
            first, second, alone = (self._step(takes, False) for takes in (False, True, False))
            second.is_added = alone.is_added = True
            step.adds = [Chain([first, second]), alone]
        return step

    def _chain(self, depth: int, has_value: bool, may_add: bool) -> Chain:
        count = self._random.randint(2, 3)
        return Chain([self._node(depth - 1, has_value or n > 0, may_add) for n in range(count)])

    def _batch(self, depth: int, has_value: bool, may_add: bool) -> Batch:
        # An added member that failed would put its None at no fixed place among the values.
        allow_failures, count = self._random.random() < 0.3, self._random.randint(1, 3)
        members = [self._node(depth - 1, has_value, not allow_failures) for _ in range(count)]
        return Batch(members, self._callbacks(), allow_failures)

    def _callbacks(self) -> dict[str, Step]:
        names = [name for name in ("then", "catch", "finally_") if self._random.random() < 0.7]
        return {name: self._step(name == "then", False) for name in names}


plan_of = lru_cache(1024)(Plan)
