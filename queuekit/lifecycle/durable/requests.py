"""What a durable handler asks of the store. Its worker answers many such requests at once."""

import math
from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from queuekit.contracts import Attempts, Backend, Envelope, Outcome, Reserved, Settlement, Signal
from queuekit.contracts.batching import by_queue, chunks, sized
from queuekit.errors import WriteRefused
from queuekit.lifecycle import previous, refusals, starting
from queuekit.lifecycle.durable import events
from queuekit.lifecycle.durable.events import Listener
from queuekit.lifecycle.durable.saved import Saved


class _Request(Struct, tag=True, array_like=True, gc=False):
    """The base of all requests. Each is safe to repeat after an error."""


class Read(_Request):
    """Read the job's stored signals."""


class Save(_Request):
    """Store a signal of this name under the job's lease."""

    name: str
    value: bytes
    attempts: Attempts | None = None
    """If given, these replace the job's stored attempts in the same write."""


class Listen(_Request):
    listener: Listener


class Start(_Request):
    """Store a workflow, unless one with the same ids has been stored before."""

    jobs: list[Envelope]


Request = Read | Save | Listen | Start


class Question(Struct, array_like=True, gc=False):
    id: str
    queue: str
    token: str
    request: Request


class Answer(Struct, array_like=True, omit_defaults=True, gc=False):
    is_stale: bool = False
    """Whether the job is no longer this worker's."""
    refusal: str = ""
    """Why the store will never take the data."""
    signals: Sequence[Signal] = ()
    event: Saved | None = None
    undelivered_since: float = math.inf
    """For a listener whose timeout has passed, when the oldest undelivered event was emitted.

    If that is before the timeout, the event may be the awaited one, so the job waits longer.
    """


_DONE, STALE = Answer(), Answer(is_stale=True)


def answer(store: Backend, questions: Sequence[Question]) -> list[Answer]:
    """Carry out requests that are all of one kind, and return their answers in the same order."""
    requests: list[Any] = [each.request for each in questions]
    match requests[0]:
        case Read():
            return _read(store, questions)
        case Save():
            return _save(store, questions)
        case Listen():
            return _listen(store, [each.listener for each in requests])
    return [_start(store, each.jobs) for each in requests]


def _read(store: Backend, questions: Sequence[Question]) -> list[Answer]:
    signals: dict[tuple[str, str], list[Signal]] = {(q.queue, q.id): [] for q in questions}
    for queue, own in by_queue(questions).items():
        for ids in chunks(list({each.id for each in own})):
            for signal in previous.stored_signals(store, queue, ids):
                signals[queue, signal.id].append(signal)
    return [Answer(signals=signals[each.queue, each.id]) for each in questions]


def _save(store: Backend, questions: Sequence[Any]) -> list[Answer]:
    stale: set[tuple[str, str]] = set()
    refused = {}
    for own in by_queue(questions).values():
        for some in sized(own, [len(each.request.value) for each in own]):
            for each, error in refusals.isolate(lambda few: _write(store, few, stale), some):
                refused[each.id, each.request.name] = Answer(refusal=str(error))
    if not (stale or refused):
        return [_DONE] * len(questions)
    return [
        STALE
        if (each.id, each.token) in stale
        else refused.get((each.id, each.request.name), _DONE)
        for each in questions
    ]


def _write(store: Backend, saves: Sequence[Any], stale: set[tuple[str, str]]) -> None:
    """Write the saves of one queue, and add the id and token of each lost lease to `stale`."""
    queue, later = saves[0].queue, []
    while saves:
        leases: dict[str, Outcome] = {}
        signals = []
        for each in saves:
            if not (lease := leases.get(each.id)):
                job = Reserved(each.id, queue, each.token, "", b"")
                lease = leases[each.id] = Outcome(job, "keep")
            if lease.job.token != each.token:  # This worker has the job a second time.
                later.append(each)
                continue
            lease.attempts = each.request.attempts or lease.attempts
            signals.append(Signal(queue, each.id, each.request.name, each.request.value, 0))
        conflicts = store.settle(Settlement(queue, outcomes=list(leases.values()), signals=signals))
        if conflicts:
            stale.update((id, leases[id].job.token) for id in conflicts.stale)
            later = [each for each in saves if (each.id, each.token) not in stale]
        saves, later = later, []


def _listen(store: Backend, listeners: Sequence[Listener]) -> list[Answer]:
    """Register the listeners, and give each its event if that has come.

    An event is first a job and then a result. Looking in that order cannot miss it.
    """
    is_any_over = any(each.seconds == 0 for each in listeners)
    since = events.oldest_undelivered(store) if is_any_over else math.inf
    found = events.listen(store, listeners)
    return [Answer(event=found.get(each.name), undelivered_since=since) for each in listeners]


def _start(store: Backend, workflow: Sequence[Envelope]) -> Answer:
    try:
        starting.store_whole(store, workflow, may_erase=False)
    except WriteRefused as error:
        return Answer(refusal=str(error))
    return _DONE
