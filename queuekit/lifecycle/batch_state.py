"""A batch as plain data, and how the signals that it gets change it. Nothing here does I/O.

A batch is one job in a side queue, whose payload is its `Plan`. Its members signal it as they end.
It adds those signals to its `State`, which it keeps as a signal to itself.
"""

import zlib
from collections.abc import Iterable, Sequence
from enum import IntEnum
from typing import Literal

import msgspec
from msgspec import Struct

from queuekit.contracts import Attempts, Envelope, Signal
from queuekit.contracts.workflow import Link, Place, Span
from queuekit.ids import new_id
from queuekit.lifecycle import previous
from queuekit.lifecycle.results import Value

STARTED = Attempts(notes="{}")
"""The attempts of a batch that has begun. From then on, it is responsible for its members."""

STATE, _ADDED, _ENDED = "!state", "added:", "ended:"
"""The names of a batch's signals, or their prefixes.

Signals are applied in the order of their names, so added members are known before their ends.
"""

MEMBERS_STARTED = "members-started"
"""The signal by which a producer says that it has started the members, so the batch need not."""

FULL_WEIGHT = 1000
"""The total weight of signals at which a batch wakes, unless fewer members are left.

A member's success weighs 1. A failure, a cancellation or an addition wakes the batch at once.
"""

Verdict = Literal["succeeded", "failed", "cancelled"]
Callback = Literal["catch", "then", "finally"]


class MemberState(IntEnum):
    PENDING = 0
    SUCCEEDED = 1
    FAILED = 2
    """It is among the failed jobs, so a retry can still make it succeed."""
    CANCELLED = 3
    FAILED_FOR_GOOD = 4


class Part(Struct, array_like=True):
    """The members that a batch began with, or those that one call has added."""

    id: str
    heads: Sequence[Span]
    """The first job of each member, in their order."""
    jobs: Sequence[Span]
    """All their jobs, apart from the callbacks of batches among them."""
    size: int


class Addition(Struct, array_like=True):
    """Added members travel inside their signal, so they are stored all or none."""

    part: Part
    jobs: Sequence[Envelope]


class Branch(Struct, array_like=True):
    """A callback, which may itself be a workflow."""

    head: Link
    jobs: Sequence[Span]


class Plan(Struct, omit_defaults=True):
    members: Part
    callbacks: dict[Callback, Branch] = {}
    allow_failures: bool = False
    most_value_bytes: int = 0
    """The limit on the size of all the members' return values. It is 0 if no job needs them."""
    names: Sequence[str] = ()
    """The first few job names among its members, by which people can recognise the batch."""
    dispatched_at: float = 0


class MemberEnd(Struct, array_like=True, omit_defaults=True, gc=False):
    part: str
    index: int
    state: MemberState
    value: Value | None = None


class Task(Struct, array_like=True):
    """Something to do to any number of jobs, which can take the batch more than one run."""

    action: Literal["start", "cancel", "erase"]
    jobs: Sequence[Span]


class Outline(Struct):
    """Where a closed batch's jobs were, so that people can still look through its workflow."""

    members: Part
    callbacks: dict[Callback, Branch]
    place: Place


class Summary(Struct):
    """What people are told about a batch. It is also the result that the batch leaves."""

    state: Literal["waiting", "running"] | Verdict
    total: int
    succeeded: int
    failed: int
    cancelled: int
    names: Sequence[str] = ()
    dispatched_at: float = 0
    cancelling: bool = False
    error: str = ""
    """Why the batch itself has failed, as opposed to its members."""
    outline: Outline | None = None

    @property
    def pending(self) -> int:
        return self.total - self.succeeded - self.failed - self.cancelled


class State(Struct):
    members: bytearray = msgspec.field(default_factory=bytearray)
    """The `MemberState` of each member, in their order."""
    parts: dict[str, tuple[int, Part]] = {}
    """By id, the parts that can still change, each with the position of its first member."""
    values: dict[int, Value] = {}
    value_bytes: int = 0
    given: Value = previous.NONE
    """The value of the step before the batch, for its members."""
    tasks: list[Task] = []
    cancelled: bool = False
    """Whether it was cancelled as a whole, before all its members had ended."""
    done: list[str] = []
    """The callbacks that it has started, and the verdicts that it has passed on."""

    @property
    def pending(self) -> int:
        return self.members.count(MemberState.PENDING)

    @property
    def failed(self) -> int:
        return sum(map(self.members.count, (MemberState.FAILED, MemberState.FAILED_FOR_GOOD)))

    @property
    def is_final(self) -> bool:
        return not self.pending and MemberState.FAILED not in self.members

    def verdict(self, plan: Plan) -> Verdict | None:
        if self.pending:
            return None
        if self.failed and not (plan.allow_failures or self.cancelled):
            return "failed"
        is_cancelled = self.cancelled or MemberState.CANCELLED in self.members
        return "cancelled" if is_cancelled else "succeeded"

    def due(self, plan: Plan) -> list[str]:
        """The callbacks to start now, and the verdict to pass on to what surrounds the batch."""
        due = ["catch"] if self.failed else []
        if verdict := self.verdict(plan):
            due += ["then"] * (verdict == "succeeded") + ["finally", verdict]
        return [each for each in due if each not in self.done]

    def summary(self, plan: Plan) -> Summary:
        succeeded, cancelled = map(
            self.members.count, (MemberState.SUCCEEDED, MemberState.CANCELLED)
        )
        verdict = self.verdict(plan)
        counts = len(self.members), succeeded, self.failed, cancelled
        cancelling = self.cancelled and not verdict
        return Summary(verdict or "running", *counts, plan.names, plan.dispatched_at, cancelling)

    def value(self, plan: Plan) -> Value:
        """The list of the members' values."""
        if not plan.most_value_bytes:
            return previous.NONE
        if self.value_bytes > plan.most_value_bytes:
            return Value(b"", "the values of the batch's members take over QUEUE_MAX_PAYLOAD_BYTES")
        positions = range(len(self.members))
        return previous.as_list([self.values.get(each, previous.NONE) for each in positions])

    def add_part(self, part: Part, *, is_started: bool = False) -> None:
        if part.id in self.parts:
            return
        self.parts[part.id] = len(self.members), part
        self.members += bytes(part.size)
        if not is_started:
            # Of a cancelled batch, the members are marked before they start, and ended after that.
            cancel = [Task("cancel", part.jobs)] if self.cancelled else []
            self.tasks += [*cancel, Task("start", part.heads), *cancel]

    def cancel(self) -> None:
        """Cancel the batch, unless it has already counted the end of every member."""
        if self.cancelled or "finally" in self.done:
            return
        self.cancelled = True
        cancel = Task("cancel", self.unfinished_jobs())
        self.tasks = [cancel, *self.tasks, Task("cancel", cancel.jobs)] if self.tasks else [cancel]

    def unfinished_jobs(self) -> list[Span]:
        return [span for _, part in self.parts.values() for span in part.jobs]

    def apply(self, plan: Plan, signals: Iterable[Signal]) -> None:
        changed = set()
        for signal in sorted(signals, key=lambda each: each.name):
            if signal.name == previous.SIGNAL:
                self.given = previous.read_value(signal.value)
            elif is_addition(signal):
                self.add_part(_decode_addition(signal.value).part)
            elif signal.name.startswith(_ENDED):
                for end in _decode_ends(signal.value):
                    self._count(plan, end)
                    changed.add(end.part)
        for id in changed & self.parts.keys():
            start, part = self.parts[id]
            states = self.members[start : start + part.size]
            if MemberState.PENDING not in states and MemberState.FAILED not in states:
                del self.parts[id]

    def _count(self, plan: Plan, end: MemberEnd) -> None:
        """Record one member's end, which may be signalled twice or out of order.

        Only a failed member can change its state again, because it may be retried or forgotten.
        """
        if end.part not in self.parts:
            return
        position = self.parts[end.part][0] + end.index
        before = self.members[position]
        if before == MemberState.FAILED and end.state == MemberState.CANCELLED:
            self.members[position] = MemberState.FAILED_FOR_GOOD
        elif before in (MemberState.PENDING, MemberState.FAILED):
            self.members[position] = end.state
            if end.value:
                self.value_bytes += len(end.value.json)
                if self.value_bytes <= plan.most_value_bytes:
                    self.values[position] = end.value

    def as_signal(self, batch: Link) -> Signal:
        packed = zlib.compress(msgspec.msgpack.encode(self), 1)
        return Signal(batch.queue, batch.id, STATE, packed, weight=0)


_decode_ends = msgspec.msgpack.Decoder(list[MemberEnd]).decode
_decode_addition = msgspec.msgpack.Decoder(Addition).decode
_decode_state = msgspec.msgpack.Decoder(State).decode
read_plan = msgspec.msgpack.Decoder(Plan).decode

DAMAGE = (msgspec.DecodeError, zlib.error, IndexError)
"""What reading a damaged batch raises."""


def stored_state(plan: Plan, attempts: Attempts | None, signals: Sequence[Signal]) -> State:
    """The state as the batch's last run has left it."""
    for signal in signals:
        if signal.name == STATE:
            return _decode_state(zlib.decompress(signal.value))
    state = State()
    is_started = bool(attempts and attempts.notes == STARTED.notes)
    is_started |= any(signal.name == MEMBERS_STARTED for signal in signals)
    state.add_part(plan.members, is_started=is_started)
    return state


def ends_signal(batch: Link, ends: Sequence[MemberEnd]) -> Signal:
    all_succeeded = all(end.state == MemberState.SUCCEEDED for end in ends)
    weight = len(ends) if all_succeeded else FULL_WEIGHT
    return Signal(batch.queue, batch.id, _ENDED + new_id(), msgspec.msgpack.encode(ends), weight)


def added_signal(batch: Link, addition: Addition) -> Signal:
    packed = msgspec.msgpack.encode(addition)
    return Signal(batch.queue, batch.id, _ADDED + addition.part.id, packed, FULL_WEIGHT)


def is_addition(signal: Signal) -> bool:
    return signal.name.startswith(_ADDED)


def additions_in(signals: Iterable[Signal]) -> list[Addition]:
    return [_decode_addition(each.value) for each in signals if is_addition(each)]
