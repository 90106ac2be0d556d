"""All that follows from the end of a job: its result, the next of its chain, its batch's count."""

import logging
import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence

from msgspec import Struct

from queuekit.contracts import Backend, Envelope, Write
from queuekit.contracts.batching import batches, sized
from queuekit.contracts.spec import Headers
from queuekit.contracts.workflow import Opening, Series, Setting, launch, unpack
from queuekit.tracking import once, results, tallies
from queuekit.tracking.results import Fate, Result
from queuekit.tracking.tallies import News

log = logging.getLogger("queuekit")


class Ending(Struct, gc=False):
    id: str
    headers: Headers
    result: Result


def conclude(store: Backend, endings: Sequence[Ending], openings: Sequence[Opening] = ()) -> None:
    news: dict[str, News] = defaultdict(News)
    jobs = [job for opening in openings for job in opening.jobs]
    for opening in openings:
        news[opening.batch].openings.append(opening)
    for ending in endings:
        headers, fate = ending.headers, ending.result.fate
        if headers.rest:
            jobs += _go_on(_setting(ending), fate, news, repeatable=False)
        elif headers.member:
            news[headers.member.batch].fates.append((headers.member, fate))
    # Results come first, because what is dispatched next may read them.
    _write(
        store, [results.write(e.id, e.result, e.headers.keep) for e in endings if e.headers.keep]
    )
    _push(store, jobs)
    advance(store, news)
    _write(
        store, [once.mark(e.id) for e in endings if e.headers.once and e.result.fate != "failed"]
    )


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
            elif each in ("succeeded", "failed", "cancelled"):
                jobs += _go_on(plan.setting, each, outer, repeatable=True)  # type: ignore[arg-type]
    _push(store, jobs)
    advance(store, outer)
    advance(store, {id: News(sent=own) for id, own in due.items()})


def _go_on(
    setting: Setting, fate: Fate, news: dict[str, News], *, repeatable: bool
) -> list[Envelope]:
    """The next step of a chain or, if there is none, news for its batch."""
    if setting.rest and fate == "succeeded":
        around = Setting((), setting.member, setting.within, setting.about)
        return launch(Series(list(setting.rest)), around, once=repeatable)
    if setting.member:
        news[setting.member.batch].fates.append((setting.member, fate))
    return []


def _setting(ending: Ending) -> Setting:
    headers = ending.headers
    try:
        rest = unpack(headers.rest)
    except (ValueError, zlib.error) as error:
        log.error("The steps after %s %s are corrupt: %s", ending.result.name, ending.id, error)
        rest = []
    return Setting(rest, headers.member, headers.within, headers.about)


def _push(store: Backend, jobs: Sequence[Envelope]) -> None:
    for batch in batches(jobs):
        store.push(batch)


def _write(store: Backend, writes: Iterable[Write]) -> None:
    distinct = list({write.key: write for write in writes}.values())
    for some in sized(distinct, [len(write.value) for write in distinct]):
        store.write_records(some)
