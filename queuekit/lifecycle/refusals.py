"""Keeps a write that a store will never take from holding up the writes beside it.

Every write here may be repeated, so a batch that is refused is written again in halves until the
job at fault stands alone. That job is then stored in the nearest form that the store takes.
"""

import json
import logging
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import TypeVar

from msgspec.structs import replace

from queuekit.contracts import Attempts, Backend, Envelope, Outcome, Reserved
from queuekit.contracts.batching import batches
from queuekit.contracts.spec import Headers, read_headers
from queuekit.errors import WriteRefused

log = logging.getLogger("queuekit")
T = TypeVar("T")


def isolate(
    write: Callable[[Sequence[T]], object], items: Sequence[T]
) -> list[tuple[T, WriteRefused]]:
    """Write in their order all the items that the store takes, and return the others."""
    try:
        write(items)
    except WriteRefused as error:
        if len(items) <= 1:
            return [(item, error) for item in items]
    else:
        return []
    half = len(items) // 2
    return isolate(write, items[:half]) + isolate(write, items[half:])


def settle(store: Backend, done: Sequence[Reserved], outcomes: Sequence[Outcome]) -> set[str]:
    """`Backend.settle`. A job that cannot be settled in any form counts as stale."""
    with suppress(WriteRefused):
        return store.settle(done, outcomes)
    stale: set[str] = set()

    def write(items: Sequence[Reserved | Outcome]) -> None:
        jobs = [item for item in items if isinstance(item, Reserved)]
        stale.update(store.settle(jobs, [item for item in items if isinstance(item, Outcome)]))

    everything: list[Reserved | Outcome] = [*done, *outcomes]
    for item, error in isolate(write, everything):
        job = item.job if isinstance(item, Outcome) else item
        if not (isinstance(item, Outcome) and _write_first(write, _plainer(item, error))):
            log.error("%s %s cannot be settled, so its lease will end. %s", job.name, job.id, error)
            stale.add(job.id)
    return stale


def _plainer(outcome: Outcome, error: WriteRefused) -> Iterable[Outcome]:
    if successor := outcome.successor:
        yield replace(outcome, successor=in_ascii(successor))
        yield failure(outcome.job, error)
    elif attempts := outcome.attempts:
        yield replace(outcome, attempts=_escaped(attempts))
        # The notes hold the count of failures, so only the traceback is taken out of them.
        notes = json.dumps(json.loads(attempts.notes or "{}") | {"traceback": ""})
        reason = _line(f"Its error cannot be kept. {error}")
        yield replace(outcome, attempts=replace(attempts, error=reason, notes=notes))


def failure(job: Reserved, error: WriteRefused) -> Outcome:
    """Fails a job where it is, with its arguments, because its next write was refused."""
    log.error("%s %s cannot go on, so it is kept as failed. %s", job.name, job.id, error)
    attempts = replace(job.attempts or Attempts(), error=f"Refused: {error}")
    return Outcome(job, "fail", _escaped(attempts))


def push_next(store: Backend, jobs: Sequence[Envelope]) -> list[tuple[Envelope, str]]:
    """Push jobs that follow from others, and return those that were refused, with the reason.

    Nobody is waiting to hear of the refusal, so a failed job with the same id records it.
    """
    refused = []
    for batch in batches(jobs):
        for job, error in isolate(store.push_next, batch):
            log.error("%s %s cannot be stored, so it has failed. %s", job.name, job.id, error)
            reason = _line(f"Refused: {error}")
            _write_first(store.push_next, [_record_of(job, reason)])
            refused.append((job, reason))
    return refused


def _record_of(job: Envelope, reason: str) -> Envelope:
    """Its payload is no JSON object, so a retry fails it again and never calls the handler."""
    headers = read_headers(job.headers)
    kept = Headers(member=headers.member, within=headers.within).encode()
    attempts, name = Attempts(error=reason), _line(job.name)[:255]
    return Envelope(job.id, job.queue, name, b"null", kept, attempts=attempts, failed=True)


def in_ascii(job: Envelope) -> Envelope:
    """The same job, with errors that a database in any character set takes."""
    return replace(job, attempts=job.attempts and _escaped(job.attempts))


def _escaped(attempts: Attempts) -> Attempts:
    """The notes are JSON, so their escapes lose nothing."""
    notes = re.sub(r"[^\0-\x7f]+", lambda found: json.dumps(found[0])[1:-1], attempts.notes)
    return replace(attempts, error=_line(attempts.error), notes=notes)


def _line(text: str) -> str:
    return text.encode("ascii", "backslashreplace").decode()[:500]


def _write_first(write: Callable[[Sequence[T]], object], forms: Iterable[T]) -> bool:
    """Write the first of these forms that the store takes, and say whether there was one."""
    return any(not isolate(write, [form]) for form in forms)
