"""Parses ids, names and times as people type and paste them."""

import re
import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime

from queuekit.admin.browsing import as_stored, holds_jobs, is_generated_id, is_id
from queuekit.admin.overview import active_queues, history_summary, overview
from queuekit.admin.query import Argument
from queuekit.cli import output
from queuekit.contracts import Backend
from queuekit.dispatch.info import JobInfo, info_of
from queuekit.errors import QueueError, typo_hint
from queuekit.history.reading import HistoryReader
from queuekit.jobs.options import UNITS, queue_name

_UNITS = UNITS | {"w": 604800, "week": 604800, "weeks": 604800}


def unquoted(typed: str) -> str:
    return typed.strip().strip("\"'")


def one_id(typed: str) -> str:
    """Parse one id. Several are kept together, so that they find nothing and are quoted back."""
    return " ".join(ids([typed]))


def ids(typed: Sequence[str]) -> list[str]:
    words = re.findall(r"""[^\s,"'`\ufeff\u200b]+""", " ".join(typed))
    if not words:
        raise QueueError("The job's id is empty. `queuekit jobs` lists the ids.")
    return list(dict.fromkeys(map(as_stored, words)))


def no_such_job(id: str, store: Backend) -> str:
    missing = f"There is no job {id[:70]!r} in {store.address}."
    if not is_generated_id(id):
        return f"{missing} Give the whole id, of 32 characters, as `queuekit jobs` lists it."
    return f"{missing} {output.reach(history_summary(store).reaches_back_to)}"


def job(store: Backend, id: str) -> JobInfo:
    """Return the stored or finished job, or raise an error that says why there may be none."""
    history = HistoryReader(store)
    if not (is_id(id) and (found := info_of(store, id, history))):
        raise QueueError(" ".join([no_such_job(id, store), *history.damaged.values()]))
    return found


def argument(typed: str) -> Argument:
    """Parse `--arg`, given as `order_id=8` or as a line that `show` has printed."""
    found = re.fullmatch(r"""\s*(?:"([^"]+)"\s*:(.+?),?|([^\s="]+)\s*=(.*))\s*""", typed, re.S)
    if not found:
        raise QueueError(f"--arg {typed[:100]!r} must be NAME=VALUE, such as order_id=8.")
    return Argument.typed(found[1] or found[3], found[2] or found[4])


def since(typed: str) -> float:
    """Parse `--since`, given as a duration such as `2d` or as a date and time."""
    text = unquoted(typed)
    found = re.fullmatch(r"(\d{1,12}(?:\.\d+)?)\s*([a-z]+)(?: ago)?", text.lower())
    if found and found[2] in _UNITS:
        return max(time.time() - float(found[1]) * _UNITS[found[2]], 0)
    with suppress(ValueError, OverflowError):
        moment = datetime.fromisoformat(text.removesuffix(" UTC"))
        return max(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp(), 0)
    raise QueueError(
        f"--since {typed[:100]!r} must be how long ago, such as 90s, 30m, 12h or 2d, or a time in "
        "UTC, such as 2030-01-31 or '2030-01-31 14:00'."
    )


def queue(typed: str) -> str:
    try:
        return queue_name(unquoted(typed))
    except ValueError as rule:
        raise QueueError(f"The queue name {typed[:100]!r} {rule}.") from None


def stored_queue(store: Backend, typed: str, *, or_finished: bool = False) -> str:
    """Parse a queue's name, and refuse it if it looks like a typo of an existing one.

    Any other unknown name is accepted, because a store forgets a queue once it is empty.
    """
    name = queue(typed)
    if name in active_queues(store) or holds_jobs(store, name):
        return name
    if or_finished and store.list_history(1, queue=name):
        return name
    # Only a count finds the queues that hold nothing but failed jobs.
    if hint := typo_hint(name, overview(store, store.counts()).queues):
        raise QueueError(f"No job is in a queue named {name!r}.{hint}")
    output.note(f"No job is in a queue named {name!r}. `queuekit stats` lists the queues.")
    return name


def queue_filter(store: Backend, typed: str | None, *, or_finished: bool = False) -> str | None:
    return None if typed is None else stored_queue(store, typed, or_finished=or_finished)
