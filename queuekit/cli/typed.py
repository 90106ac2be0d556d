"""Ids and queue names as people type and paste them."""

import re
from collections.abc import Collection, Sequence

from queuekit.cli import output
from queuekit.contracts import Backend
from queuekit.errors import QueueError
from queuekit.jobs.options import queue_name
from queuekit.operations.overview import overview


def ids(typed: Sequence[str]) -> list[str]:
    words = re.findall(r"""[^\s,"'`\ufeff\u200b]+""", " ".join(typed))
    if not words:
        raise QueueError("The job's id is empty. `queuekit jobs` lists the ids.")
    hexadecimal = re.compile("[0-9A-Fa-f]{32}")
    return list(dict.fromkeys(w.lower() if hexadecimal.fullmatch(w) else w for w in words))


def no_such_job(id: str, store: Backend) -> str:
    return (
        f"There is no job {id[:70]!r} in {store.address}. A job that succeeded is deleted; "
        "`queuekit jobs` lists the others."
    )


def queue(typed: str) -> str:
    try:
        return queue_name(typed.strip().strip("\"'"))
    except ValueError as rule:
        raise QueueError(f"The queue name {typed[:100]!r} {rule}.") from None


def stored_queue(store: Backend, typed: str) -> str:
    """A store forgets a queue once it is empty, so only a likely slip is an error."""
    name, known = queue(typed), overview(store).queues
    if name not in known:
        if hint := slip(name, known):
            raise QueueError(f"No job is in a queue named {name!r}.{hint}")
        output.note(f"No job is in a queue named {name!r}. `queuekit stats` lists the queues.")
    return name


def queue_filter(store: Backend, typed: str | None) -> str | None:
    return None if typed is None else stored_queue(store, typed)


def slip(name: str, known: Collection[str]) -> str:
    """An offer of the name that was probably meant. `shard2` is no slip for `shard1`."""
    from difflib import get_close_matches

    others = {each.lower(): each for each in known if _unnumbered(each) != _unnumbered(name)}
    nearest = get_close_matches(name.lower(), others, 1, 0.75)
    return "".join(f" Did you mean {others[key]}?" for key in nearest)


def _unnumbered(name: str) -> str:
    return re.sub(r"[_.:-]?\d+", "", name)
