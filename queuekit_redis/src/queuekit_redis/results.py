"""Reads and expires the results that settlements have kept."""

from collections.abc import Container, Sequence
from typing import Any

from msgspec.json import encode

from queuekit.contracts import BATCH_BYTES, BATCH_JOBS, KeptResult, Page
from queuekit.contracts.queues import main_queue
from queuekit_redis import cursors
from queuekit_redis.store import Store

_QUEUES_A_PAGE = 100


def read(store: Store, ids: Sequence[str], queue: str | None) -> list[KeptResult]:
    wanted = encode(list(dict.fromkeys(ids)))
    if queue is None:
        replies, _ = store.on_main_queues("read_results", (wanted,))
        replies |= store.on_queues("read_results", _dormant_with(store, ids, replies), wanted)
    else:
        replies = {main_queue(queue): store.run("read_results", queue, wanted)}
    return [result for name, found in replies.items() for result in _results(name, found)]


def scan(store: Store, cursor: str) -> Page[KeptResult]:
    """Goes through the queues by name. A page ends at the first queue that has any results."""
    first, step = cursors.read(cursor, tuple[str, cursors.Digits], ("", "0"))
    queues = [queue for queue in store.queues(lambda each: each.result_ids) if queue >= first]
    found: list[KeptResult] = []
    for n, queue in enumerate(queues):
        if found or n == _QUEUES_A_PAGE:
            return Page(found, cursors.write((queue, "0")))
        start = step if queue == first else "0"
        following, reply = store.run("scan_results", queue, start, BATCH_BYTES)
        found = _results(queue, reply)
        if following != b"0":
            return Page(found, cursors.write((queue, following.decode())))
    return Page(found, None)


def expire(store: Store) -> bool:
    replies, _ = store.on_main_queues("expire_results")
    due = [
        queue
        for queue, each in store.dormant().items()
        if each.result_ids and each.first_expiry <= store.listed_at and queue not in replies
    ]
    if due:  # The next call frees them, and their queues then get new summaries.
        store.register(*due[:BATCH_JOBS])
    return bool(due) or any(more for _, more in replies.values())


def _dormant_with(store: Store, ids: Sequence[str], listed: Container[str]) -> list[str]:
    """The dormant queues that may have a result with one of these ids."""
    least, greatest = min(ids, default=""), max(ids, default="")
    return [
        queue
        for queue, each in store.dormant().items()
        if (own := each.result_ids) and own[0] <= greatest and least <= own[1]
        if queue not in listed
    ]


def _results(queue: str, found: list[Any]) -> list[KeptResult]:
    return [KeptResult(id.decode(), queue, value, left / 1e6) for id, value, left in found]
