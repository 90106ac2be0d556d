"""A durable job's signals: the steps that it has saved, and what has arrived for it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Literal

import msgspec
from msgspec import Struct

from queuekit.contracts import Backend, Reserved, Signal, StoredJob, uniqueness
from queuekit.contracts.batching import by_queue, chunks
from queuekit.contracts.workflow import Caller, Span
from queuekit.ids import derived_id
from queuekit.lifecycle import previous
from queuekit.lifecycle.results import Value

OwnKind = Literal["step", "sleep", "wait", "timeout", "call", "dispatched", "caught"]
"""What a job saves. A `wait` for an event may be followed by its `timeout`. A `call` is followed by
`dispatched` once its jobs are stored, and by `caught` if the handler has gone on after its failure.
"""
Kind = OwnKind | Literal["event", "returned", "failed"]
"""The added kinds are sent to the job. `returned` and `failed` say how a call has ended."""

STEPS: tuple[Kind, ...] = "step", "sleep", "wait", "call"
WAKES = 2
"""The weight of what arrives. `PREVIOUS`, the only other signal that a job has, weighs less."""
_ARRIVING = "event", "returned", "failed"


class Saved(Struct, array_like=True, omit_defaults=True, gc=False):
    kind: Kind
    name: str
    """The handler's name for it. For the end of a call, it is the id of the call's first job."""
    at: float = 0
    value: Value = previous.NONE
    """For a failure, its note says what has happened."""
    secrets: tuple[str, ...] = ()
    """The names to hide in the value, besides those that look secret by themselves."""
    deadline: float | None = None
    jobs: Span | None = None
    """For a call, the jobs that it has dispatched."""


encode = msgspec.msgpack.Encoder().encode
decode = msgspec.msgpack.Decoder(Saved).decode


def signal_name(kind: Kind, name: str, stamp: int = 0) -> str:
    """Return the name of the signal that stores this step or event.

    A debounced dispatch can take over a job's id together with its signals. The name includes the
    dispatch's `stamp`, so the new job does not see steps that were saved for other arguments.
    """
    return f"{kind}:{derived_id(name, 0 if kind in _ARRIVING else stamp)}"


def arrival(queue: str, id: str, what: Saved) -> Signal:
    return Signal(queue, id, signal_name(what.kind, what.name), encode(what), WAKES)


def end_of_call(caller: Caller, end: str, value: Value) -> Signal:
    """Return the signal that tells a durable job how its call has ended.

    Unless the call has succeeded, the value's note may give the error.
    """
    if end == "succeeded":
        return arrival(caller.queue, caller.id, Saved("returned", caller.called, value=value))
    words = {"cancelled": "was cancelled", "expired": "expired before it could start"}
    text = words.get(end, "failed") + (f": {value.note}" if value.note else "")
    return arrival(caller.queue, caller.id, Saved("failed", caller.called, value=Value(b"", text)))


def is_own(signal: Signal) -> bool:
    """Whether the job has saved it, or it belongs to one of its calls."""
    return signal.name != previous.SIGNAL and not signal.name.startswith("event:")


class Progress:
    """All that one job has saved or received, by kind and name."""

    def __init__(self, key: str, signals: Iterable[Signal] = ()) -> None:
        self.stamp = uniqueness.dispatched_at(key)
        self.found: dict[tuple[Kind, str], Saved] = {}
        self.damaged: set[str] = set()
        """The names of the signals that cannot be read."""
        self.weight = self.size = 0
        for signal in (each for each in signals if each.name != previous.SIGNAL):
            self.weight += signal.weight
            try:
                saved = decode(signal.value)
            except msgspec.DecodeError:
                self.damaged.add(signal.name)
                continue
            if signal.name == signal_name(saved.kind, saved.name, self.stamp):
                self.add(saved)

    def add(self, saved: Saved) -> None:
        self.found[saved.kind, saved.name] = saved
        self.size += len(saved.value.json) + len(saved.value.note)

    def of_kind(self, *kinds: Kind) -> list[Saved]:
        return sorted((s for s in self.found.values() if s.kind in kinds), key=lambda s: s.at)

    def steps(self) -> list[Saved]:
        """Its steps, sleeps, waits and calls, the oldest first."""
        return self.of_kind(*STEPS)

    def end_of(self, call: Saved) -> Saved | None:
        """Return how a call has ended, or None if it has not.

        A failure that the handler has caught stays the answer, even if a retry has since succeeded.
        """
        first = call.jobs.first if call.jobs else ""
        ends: tuple[tuple[Kind, str], ...]
        ends = ("caught", call.name), ("returned", first), ("failed", first)
        return next((self.found[end] for end in ends if end in self.found), None)

    def open_calls(self) -> list[Span]:
        """The jobs of the calls that have not succeeded. A failed batch can still be running."""
        calls = (call.jobs for call in self.of_kind("call") if call.jobs)
        return [jobs for jobs in calls if ("returned", jobs.first) not in self.found]

    def open_waits(self) -> list[Saved]:
        """The waits whose event has not come, and that have not timed out."""
        over = {each.name for each in self.of_kind("event", "timeout")}
        return [wait for wait in self.of_kind("wait") if wait.name not in over]


def progress_of(store: Backend, jobs: Sequence[Reserved | StoredJob]) -> dict[str, Progress]:
    """Read the jobs' saved progress, by id. A job without signals is left out."""
    signals = defaultdict(list)
    for queue, own in by_queue(jobs).items():
        for ids in chunks([job.id for job in own]):
            for signal in previous.stored_signals(store, queue, ids):
                signals[signal.id].append(signal)
    return {job.id: Progress(job.key, signals[job.id]) for job in jobs if job.id in signals}
