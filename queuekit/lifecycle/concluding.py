"""All that follows from the end of a job: its result, the next of its chain, its batch's count."""

import logging
import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence

from msgspec import DecodeError, Struct

from queuekit.contracts import Backend, Envelope, Write
from queuekit.contracts.batching import sized
from queuekit.contracts.spec import Headers, read_headers
from queuekit.contracts.workflow import Opening, Series, Setting, launch, unpack
from queuekit.lifecycle import once, refusals, results, tallies
from queuekit.lifecycle.results import Fate, Result
from queuekit.lifecycle.tallies import News

log = logging.getLogger("queuekit")


class Ending(Struct, gc=False):
    id: str
    headers: Headers
    result: Result


def conclude(store: Backend, endings: Sequence[Ending], openings: Sequence[Opening] = ()) -> None:
    news: dict[str, News] = defaultdict(News)
    jobs = _added_members(store, openings)
    for opening in openings:
        news[opening.batch].openings.append(opening)
    for ending in endings:
        headers, fate = ending.headers, ending.result.fate
        if headers.rest:
            jobs += _go_on(*_unpacked(ending), news)
        elif headers.member:
            news[headers.member.batch].fates.append((headers.member, fate))
    # Results come first, because what is dispatched next may read them.
    kept = [results.write(e.id, e.result, e.headers.keep) for e in endings if e.headers.keep]
    write_results(store, kept)
    _push(store, jobs)
    advance(store, news)
    over = [each for each in endings if each.headers.once and each.result.fate != "failed"]
    write_all(store, [once.mark(each.id, callback=bool(each.headers.about)) for each in over])


def advance(store: Backend, news: dict[str, News]) -> None:
    """Count, and dispatch what that makes due."""
    if not news:
        return
    due = {id: tally.due for id, tally in tallies.update(store, news).items() if tally.due}
    jobs: list[Envelope] = []
    outer: dict[str, News] = defaultdict(News)
    for id, plan in tallies.read_plans(store, list(due)).items():
        for each in due[id]:
            if each in plan.callbacks:
                jobs += launch(plan.callbacks[each], Setting(about=id), once=True)
            elif each in tallies.FATES:
                jobs += _go_on(plan.setting, each, outer)
    _push(store, jobs)
    advance(store, outer)
    advance(store, {id: News(sent=own) for id, own in due.items()})


def _added_members(store: Backend, openings: Sequence[Opening]) -> list[Envelope]:
    """None for a batch that is closed, whose opening can only be a repeat."""
    ids = list({opening.batch for opening in openings if opening.jobs})
    if not ids:
        return []
    closed = {id for id, (tally, _) in tallies.read(store, ids).items() if tally.closed}
    return [job for opening in openings if opening.batch not in closed for job in opening.jobs]


def _go_on(setting: Setting, fate: Fate, news: dict[str, News]) -> list[Envelope]:
    """The next step of a chain or, if there is none, news for its batch."""
    if setting.rest and fate == "succeeded":
        around = Setting((), setting.member, setting.within, setting.about)
        return launch(Series(list(setting.rest)), around, once=True)
    if setting.member:
        news[setting.member.batch].fates.append((setting.member, fate))
    return []


def _unpacked(ending: Ending) -> tuple[Setting, Fate]:
    headers, fate = ending.headers, ending.result.fate
    try:
        rest = unpack(headers.rest)
    except (ValueError, zlib.error, DecodeError) as error:
        log.error("The steps after %s %s are corrupt: %s", ending.result.name, ending.id, error)
        rest, fate = [], "failed"
    return Setting(rest, headers.member, headers.within, headers.about), fate


def _push(store: Backend, jobs: Sequence[Envelope]) -> None:
    """A step that the store refuses has failed, which ends its chain and counts in its batch."""
    endings = [
        Ending(job.id, read_headers(job.headers), Result(job.name, job.queue, "failed", b"", why))
        for job, why in refusals.push_next(store, jobs)
    ]
    if endings:
        conclude(store, endings)


def write_results(store: Backend, writes: Iterable[Write]) -> None:
    """A result that the store refuses keeps its outcome, with the reason in place of its value."""
    for some in _in_batches(writes):
        for write, error in refusals.isolate(store.write_records, some):
            log.warning("The result of %s cannot be kept. %s", write.key, error)
            store.write_records([results.without_value(write, str(error))])


def write_all(store: Backend, writes: Iterable[Write]) -> None:
    for some in _in_batches(writes):
        store.write_records(some)


def _in_batches(writes: Iterable[Write]) -> Iterable[Sequence[Write]]:
    distinct = list({write.key: write for write in writes}.values())
    return sized(distinct, [len(write.value) for write in distinct])
