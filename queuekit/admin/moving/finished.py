"""Carries what finished jobs have left behind: kept results, markers and the history."""

from collections.abc import Iterator, Sequence
from functools import partial

from queuekit.contracts import Backend, Block, BlockEntry, KeptResult, Result, Settlement
from queuekit.contracts.batching import by_queue, pages, sized
from queuekit.errors import BackendFull, WriteRefused
from queuekit.history.upkeep import FILLED
from queuekit.lifecycle import refusals, results
from queuekit.settings.connections import configuration

_BLOCKS_A_PAGE = 100


def copy_results(
    source: Backend, destination: Backend, queue: str | None, *, only_markers: bool = False
) -> dict[str, WriteRefused]:
    """Returns those that the destination refuses, by id.

    The source keeps its own until they expire, because its producers and workers still read them.
    """
    refused = {}
    for page in pages(source.scan_results):
        wanted = (r for r in page if queue in (None, r.queue) and not (only_markers and r.value))
        for own in by_queue(wanted).values():
            for some in sized(own, [len(each.value) for each in own]):
                for result, error in refusals.isolate(partial(_add_results, destination), some):
                    refused[result.id] = error
    return refused


def _add_results(store: Backend, kept: Sequence[KeptResult]) -> None:
    """The destination's own result stays, unless it is a failure that a retry has overtaken."""
    queue, overtaking = kept[0].queue, []
    while kept:
        new = [Result(each.id, each.value, each.seconds, exclusive=True) for each in kept]
        if not (taken := store.settle(Settlement(queue, results=new)).taken):
            break
        overtaking += [each for each in kept if each.id in taken and _is_final(each)]
        kept = [each for each in kept if each.id not in taken]
    if overtaking:
        known = store.read_results([each.id for each in overtaking], queue)
        failures = {each.id for each in known if each.value and not _is_final(each)}
        if new := [Result(r.id, r.value, r.seconds) for r in overtaking if r.id in failures]:
            store.settle(Settlement(queue, results=new))


def _is_final(result: KeptResult) -> bool:
    kept = results.decode(result.value)
    return kept is not None and kept.state != "failed"


def move_history(source: Backend, destination: Backend, queue: str | None) -> None:
    """Move blocks, newest first, for as long as the destination's own limit leaves room.

    They are not copied, because workers merge blocks under new keys. A second move could then not
    tell which records the destination has.
    """
    limits = configuration().connection_of(destination).history
    room = limits.bytes * FILLED - destination.history_size().bytes if limits.seconds else 0
    for entry in _newest_first(source, queue):
        if (room := room - entry.size) < 0:
            return
        try:
            _move_block(source, destination, entry)
        except (BackendFull, WriteRefused):
            return  # No guarantee depends on the history, and the source keeps the rest of it.


def _newest_first(store: Backend, queue: str | None) -> Iterator[BlockEntry]:
    before = ""
    while page := store.list_history(_BLOCKS_A_PAGE, before, queue=queue):
        yield from page
        before = page[-1].key


def _move_block(source: Backend, destination: Backend, entry: BlockEntry) -> None:
    queue, key = entry.queue, entry.key
    if (data := source.read_history([entry]).get(key)) is None:
        return
    if not destination.read_history([entry]):  # A move that was killed may have stored it.
        block = Block(key, entry.first_id, entry.last_id, entry.summary, data)
        destination.replace_history(queue, [], block)
    if not source.replace_history(queue, [key], None):
        # A worker has just merged it into another block, which brings these records later.
        destination.replace_history(queue, [key], None)
