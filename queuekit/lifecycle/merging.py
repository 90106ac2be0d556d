"""Brings one store's records into another. It can be repeated while both have workers."""

from collections.abc import Iterator

from queuekit.contracts import BATCH_JOBS, Backend, Counts
from queuekit.contracts.workflow import WORKFLOW_QUEUE, Opening
from queuekit.lifecycle import cancelling, once, removing, results, tallies
from queuekit.lifecycle.concluding import advance, conclude, write_all, write_results
from queuekit.lifecycle.tallies import News
from queuekit.workflows import schedules


def merge(source: Backend, destination: Backend) -> None:
    signals = source.survey().signals
    for key in signals:
        if key.startswith(removing.REMOVAL):  # or a job that has moved would pass for removed
            removing.finish_abandoned(source, key)
    cancelling.cancel_on_arrival(destination, cancelling.cancelled_jobs(signals))
    write_results(destination, results.copies(source, destination))
    write_all(destination, once.copies(source))
    schedules.merge(source, destination)
    for id, news in _batches(source, destination):
        advance(destination, {id: news})


def open_batches(store: Backend) -> None:
    """Do what a worker would, so that the openings' members and plans can move without them."""
    if _open_page(store) and _open_page(store):  # one page usually holds them all
        # Counting reads the whole store, but makes this end however fast new ones come.
        for _ in range(store.counts().get(WORKFLOW_QUEUE, Counts()).ready):
            if not _open_page(store):
                return


def _open_page(store: Backend) -> bool:
    if openings := cancelling.openings_in(store.browse(WORKFLOW_QUEUE, "ready", 0, BATCH_JOBS)):
        conclude(store, [], openings)
        store.remove(WORKFLOW_QUEUE, "ready", [opening.part for opening in openings])
    return bool(openings)


def _batches(source: Backend, destination: Backend) -> Iterator[tuple[str, News]]:
    """A member adds others before it is counted, so the parts are read after the fates."""
    done = {id for id, (tally, _) in tallies.read(destination).items() if tally.closed}
    pages = tallies.read_pages(source)
    for id, (tally, _) in tallies.read(source).items():
        if id in done:
            continue
        if tally.closed:
            yield id, News(close=tally)
            continue
        if tally.due:  # a callback is dispatched where it became due, so in one store only
            advance(source, {id: News()})
        parts, plans = tallies.read_parts(source, id, tally), tallies.read_plans(source, [id])
        tally = tallies.read(source, [id]).get(id, (tally, 0))[0]
        openings = [Opening(id, part, size) for part, size in parts.items() if part]
        if id in plans:
            openings.append(Opening(id, id, tally.size or 0, tally.allow_failures, plans[id]))
        news = News(tallies.fates_in(pages[id]), openings, tally.sent, tally.stopped)
        yield id, News(close=tally) if tally.closed else news
