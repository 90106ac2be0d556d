"""Reads jobs and their signals, and does what an operator asks of them."""

from collections.abc import Collection, Mapping, Sequence
from typing import Annotated, Any

import msgspec
from msgspec.json import encode

from queuekit.contracts import (
    BATCH_BYTES,
    Attempts,
    Counts,
    Filter,
    Page,
    Signal,
    State,
    StoredJob,
)
from queuekit.contracts.queues import is_side_queue, main_queue
from queuekit_redis import cursors
from queuekit_redis.encoding import decoded, optional_seconds, stored
from queuekit_redis.store import Store, with_side_queues
from queuekit_redis.transport import Argument

_Score = Annotated[str, msgspec.Meta(pattern=r"^-?[0-9][0-9.e+]*\Z")]


class Position(msgspec.Struct, omit_defaults=True):
    """How far scan.lua has come."""

    stage: Annotated[int, msgspec.Meta(ge=1)]
    """A state's jobs are in several kinds of sorted set, which are read one after the other."""
    set: str | None = None
    """The lease or the line that is being read."""
    last: tuple[str, _Score] | None = None
    """The id and the score of the last job that was examined there."""
    step: cursors.Digits | None = None
    """If there are many leases or lines, the ZSCAN cursor that gives the next ones."""
    pending: list[str] = []
    """Those that ZSCAN has given, and that have not been read to their end."""


def counts(store: Store) -> dict[str, Counts]:
    return read_counts(store.on_main_queues("counts")[0])


def read_counts(by_main_queue: dict[str, Any]) -> dict[str, Counts]:
    """Reads the replies of counts.lua."""
    replies = with_side_queues(by_main_queue)
    return {
        queue: Counts(ready, delayed, running, failed, optional_seconds(age), waiting)
        for queue, (ready, delayed, running, failed, waiting, age) in replies.items()
        if ready or delayed or running or failed or waiting
    }


def browse(store: Store, queue: str, state: State, offset: int, limit: int) -> list[StoredJob]:
    rank = 0
    while True:
        page, *rest = store.run("browse", queue, state, offset, limit, BATCH_BYTES, rank)
        if not rest:
            return [stored(queue, job) for job in page]
        offset, rank = rest


def scan(
    store: Store, queue: str, state: State, only: Filter, limit: int, cursor: str
) -> Page[StoredJob]:
    position = encode(cursors.read(cursor, Position, Position(stage=1)))
    page, *rest = store.run(
        "scan", queue, state, limit, BATCH_BYTES, position, only.name, *only.payload
    )
    following = cursors.write(msgspec.Raw(rest[0])) if rest else None
    return Page([stored(queue, job) for job in page], following)


def find(store: Store, ids: Sequence[str], *, small: bool) -> list[StoredJob]:
    replies, _ = store.on_main_queues("find", (int(small), encode(list(dict.fromkeys(ids)))))
    found = []
    for queue, (page, left) in with_side_queues(replies).items():
        found += [stored(queue, job) for job in page]
        while left:
            both = store.run("find", main_queue(queue), int(small), encode(decoded(left)))
            page, left = (*both, ([], []))[is_side_queue(queue)]
            found += [stored(queue, job) for job in page]
    return found


def read_signals(store: Store, queue: str, ids: Sequence[str], cursor: str) -> Page[Signal]:
    first, after = cursors.read(cursor, tuple[str, int], ("", -1))
    left = sorted({id for id in ids if id >= first})
    after = after if left[:1] == [first] else -1
    page, *rest = store.run("read_signals", queue, encode(left), after, BATCH_BYTES)
    signals = [Signal(queue, id.decode(), name.decode(), v, weight) for id, name, weight, v in page]
    return Page(signals, cursors.write((rest[0].decode(), rest[1])) if rest else None)


def cancel(
    store: Store, queue: str, ids: Sequence[str], states: Collection[State], *, terminate: bool
) -> list[StoredJob]:
    """Mark jobs as cancelled, and return them.

    This takes a second call only if the jobs' headers and attempts take many megabytes, or if a
    producer of format 1 has pushed large jobs, whose payloads must be read to get their headers.
    """
    wanted, left, marked = encode(dict.fromkeys(states, True)), list(dict.fromkeys(ids)), []
    while True:
        page, rest = store.run("cancel", queue, encode(left), wanted, int(terminate))
        marked += [stored(queue, job) for job in page]
        if not (left := [id.decode() for id in rest]):
            return marked


def remove(store: Store, queue: str, state: State, ids: Sequence[str]) -> set[str]:
    return decoded(store.run("remove", queue, state, encode(list(dict.fromkeys(ids)))))


def revive(store: Store, queue: str, attempts: Mapping[str, Attempts | None]) -> set[str]:
    args: list[Argument] = []
    for id, own in attempts.items():
        args += id, encode(own) if own else b""
    return decoded(store.run("revive", queue, *args))


def end_delay(store: Store, queue: str, ids: Sequence[str]) -> set[str]:
    return decoded(store.run("end_delay", queue, *ids))
