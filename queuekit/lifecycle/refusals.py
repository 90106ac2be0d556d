"""Keeps a write that a store will never take from holding up the writes beside it.

Every write here may be repeated, so a batch that is refused is written again in halves until the
job at fault stands alone. That job is then stored in the nearest form that the store takes.
"""

import json
import logging
import re
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from msgspec.structs import replace

from queuekit.contracts import Attempts, Backend, Envelope, Outcome, Reserved, Settlement
from queuekit.errors import WriteRefused
from queuekit.lifecycle.results import Value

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


def plainer(outcome: Outcome, error: WriteRefused) -> Iterable[Outcome]:
    """Yield simpler forms of an outcome that the store has refused, to be tried in turn."""
    if successor := outcome.successor:
        yield replace(outcome, successor=in_ascii(successor))
        yield failure(outcome.job, error)
    elif attempts := outcome.attempts:
        yield replace(outcome, attempts=_escaped(attempts))
        # The notes hold the count of failures, so only the tracebacks are taken out of them.
        notes = json.dumps(json.loads(attempts.notes or "{}") | {"traceback": "", "raised": []})
        reason = line(f"Its error cannot be kept. {error}")
        yield replace(outcome, attempts=replace(attempts, error=reason, notes=notes))


def failure(job: Reserved, error: WriteRefused) -> Outcome:
    """Fails a job where it is, with its arguments, because its next write was refused."""
    log.error("%s %s cannot go on, so it is kept as failed. %s", job.name, job.id, error)
    attempts = replace(job.attempts or Attempts(), error=f"Refused: {error}")
    return Outcome(job, "fail", _escaped(attempts))


def without_value(error: WriteRefused) -> Value:
    """What stands in for a return value that the store does not take."""
    return Value(b"", f"its result cannot be kept: {str(error).rstrip('.')}")


def push_even_if_full(store: Backend, job: Envelope) -> WriteRefused | None:
    """Store a job, and return the error if the store refuses its data.

    This uses a settlement, which a full store still takes. Otherwise it could never be drained.
    """
    try:
        store.settle(Settlement(job.queue, jobs=[job]))
    except WriteRefused as error:
        return error
    return None


def record_of(job: Envelope, error: WriteRefused) -> Envelope:
    """Return a failed job to store in place of a refused one, whose dispatcher cannot be told.

    Its payload is no JSON object, so a retry fails it again and never calls the handler.
    """
    log.error("%s %s cannot be stored, so it has failed. %s", job.name, job.id, error)
    attempts, name = Attempts(error=line(f"Refused: {error}")), line(job.name)[:255]
    return Envelope(job.id, job.queue, name, b"null", attempts=attempts, failed=True)


def in_ascii(job: Envelope) -> Envelope:
    """The same job, with errors that a database in any character set takes."""
    return replace(job, attempts=job.attempts and _escaped(job.attempts))


def _escaped(attempts: Attempts) -> Attempts:
    """Return the attempts in ASCII. The notes are JSON, so escaping them loses nothing."""
    notes = re.sub(r"[^\0-\x7f]+", lambda found: json.dumps(found[0])[1:-1], attempts.notes)
    return replace(attempts, error=line(attempts.error), notes=notes)


def line(text: str) -> str:
    """Return the text in ASCII, cut to the length of a stored error."""
    return text.encode("ascii", "backslashreplace").decode()[:500]
