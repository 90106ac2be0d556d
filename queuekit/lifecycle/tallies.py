"""Counts each member of a batch once, however often its end is reported.

A batch has a `Tally`, its `Plan`, and a byte for each member's fate, in pages. Every change is
written on condition that the tally is still as it was read.
"""

import logging
import random
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count

import msgspec
from msgspec import Struct
from msgspec.structs import asdict, replace

from queuekit.contracts import Records, Write
from queuekit.contracts.batching import chunks
from queuekit.contracts.presence import CANCEL, SIGNAL
from queuekit.contracts.spec import Member
from queuekit.contracts.workflow import Opening, Plan, part_size
from queuekit.lifecycle.results import Fate

log = logging.getLogger("queuekit")

BATCH, PLAN, PAGES, PARTS = "batch", "plan", "fates", "parts:"
CLOSED_FOR = 7 * 86400.0
"""Seconds for which a batch that can change no more stays readable."""
_PAGE = 1024
FATES: tuple[Fate, ...] = ("succeeded", "failed", "cancelled")


class Tally(Struct, omit_defaults=True):
    size: int | None = None
    """How many members it began with. None until a worker has read its opening."""
    added: int = 0
    succeeded: int = 0
    failed: int = 0
    cancelled: int = 0
    allow_failures: bool = False
    stopped: bool = False
    """It was cancelled as a whole."""
    sent: list[str] = []
    """Those of `due` that have been seen to."""
    closed: bool = False

    @property
    def total(self) -> int:
        return max((self.size or 0) + self.added, self.done)

    @property
    def done(self) -> int:
        return self.succeeded + self.failed + self.cancelled

    @property
    def fate(self) -> Fate | None:
        if self.size is None or self.done < self.total:
            return None
        if self.failed and not (self.allow_failures or self.stopped):
            return "failed"
        return "cancelled" if self.stopped or self.cancelled else "succeeded"

    @property
    def due(self) -> list[str]:
        """The callbacks to dispatch, and the fate to pass on to what surrounds the batch."""
        due = ["catch"] if self.failed and self.size is not None else []
        if self.fate == "succeeded":
            due.append("then")
        if self.fate:
            due += ["finally", self.fate]
        return [each for each in due if each not in self.sent]


@dataclass
class News:
    fates: list[tuple[Member, Fate]] = field(default_factory=list)
    openings: list[Opening] = field(default_factory=list)
    sent: list[str] = field(default_factory=list)
    stop: bool = False
    close: Tally | None = None
    """The last state of a batch that has ended in another store."""


_decode = msgspec.json.Decoder(Tally).decode


def read(store: Records, ids: Sequence[str] | None = None) -> dict[str, tuple[Tally, float]]:
    """With the seconds since each last changed."""
    return {id: (_decode(r.value), r.age) for id, r in store.read_records(BATCH, ids).items()}


def read_plans(store: Records, ids: Sequence[str]) -> dict[str, Plan]:
    if not ids:
        return {}
    plans = {}
    for id, record in store.read_records(PLAN, ids).items():
        try:
            plans[id] = msgspec.msgpack.decode(record.value, type=Plan)
        except msgspec.DecodeError as error:
            log.error("The batch %s is corrupt, and its callbacks will not run: %s", id, error)
    return plans


def read_parts(store: Records, id: str, tally: Tally) -> dict[str, int]:
    """The sizes, by `Member.part`."""
    added = store.read_records(PARTS + id) if tally.added else {}
    return {"": tally.size or 0} | {part: part_size(part) for part in added}


def read_pages(store: Records) -> dict[str, dict[str, bytes]]:
    """All of them, by batch and then by key."""
    pages: dict[str, dict[str, bytes]] = defaultdict(dict)
    for key, record in store.read_records(PAGES).items():
        pages[key.partition(":")[0]][key] = record.value
    return pages


def fates_in(pages: Mapping[str, bytes]) -> list[tuple[Member, Fate]]:
    fates = []
    for key, page in pages.items():
        id, part, number = key.split(":")
        fates += [
            (Member(id, index, part), FATES[code - 1])
            for index, code in enumerate(page, int(number) * _PAGE)
            if code
        ]
    return fates


def update(store: Records, news: Mapping[str, News]) -> dict[str, Tally]:
    for tries in count():
        seen = store.read_records(BATCH, list(news))
        tallies = {id: _decode(seen[id].value) if id in seen else Tally() for id in news}
        live = {id: each for id, each in news.items() if not tallies[id].closed}
        pages = _read_pages(store, {_page_key(m) for each in live.values() for m, _ in each.fates})
        writes: list[Write] = []
        for id, each in live.items():
            tally, before = tallies[id], seen[id].value if id in seen else None
            own = _apply(store, id, tally, each, pages)
            if (after := msgspec.json.encode(tally)) != before:
                writes += [
                    *own,
                    Write(BATCH, id, after, CLOSED_FOR if tally.closed else None, before),
                ]
        if not writes or store.write_records(writes):
            break
        time.sleep(random.uniform(0, min(0.001 * 2 ** min(tries, 8), 0.1)))
    for id, tally in tallies.items():
        if tally.closed:  # also if it was before: whoever closed it may have died here
            _drop_details(store, id, tally)
    return tallies


def delete(store: Records, id: str, tally: Tally) -> bool:
    """Unless it has changed. It is closed first, so that nothing is counted in half its pages."""
    closed = msgspec.json.encode(replace(tally, closed=True))
    if not store.write_records([Write(BATCH, id, closed, CLOSED_FOR, msgspec.json.encode(tally))]):
        return False
    _drop_details(store, id, tally)
    store.write_records([*_lift_stop(id, tally), Write(BATCH, id, b"", 0)])
    return True


def _lift_stop(id: str, tally: Tally) -> list[Write]:
    return [Write(SIGNAL, CANCEL + id, b"", 0)] if tally.stopped else []


def _drop_details(store: Records, id: str, tally: Tally) -> None:
    parts = read_parts(store, id, tally)
    pages = [
        _page_key(Member(id, start, part))
        for part, size in parts.items()
        for start in range(0, size, _PAGE)
    ]
    if tally.size is None:
        pages = list(read_pages(store)[id])
    # The parts go last, because they tell which pages there are.
    records = [(PLAN, id), *((PAGES, key) for key in pages), *((PARTS + id, p) for p in parts if p)]
    for some in chunks(records):
        store.write_records([Write(kind, key, b"", 0) for kind, key in some])


def _apply(
    store: Records, id: str, tally: Tally, news: News, pages: dict[str, bytearray]
) -> list[Write]:
    if news.close:
        lifted = _lift_stop(id, tally)
        for name, value in asdict(news.close).items():
            setattr(tally, name, value)
        return lifted
    was_over, writes = tally.fate, []
    for part in _new_parts(store, id, news):
        tally.added += part_size(part)
        writes.append(Write(PARTS + id, part, b"", None))
    for opening in news.openings:
        if opening.plan and tally.size is None:
            tally.size, tally.allow_failures = opening.size, opening.allow_failures
            writes.append(Write(PLAN, id, msgspec.msgpack.encode(opening.plan), None))
    writes += [Write(PAGES, key, bytes(pages[key]), None) for key in _count(tally, news, pages)]
    stopping = news.stop and not (tally.stopped or was_over)
    tally.stopped |= stopping
    if tally.stopped and (stopping or tally.fate):
        writes.append(Write(SIGNAL, CANCEL + id, b"batch", 0 if tally.fate else None))
    tally.sent = list(dict.fromkeys([*tally.sent, *news.sent]))
    # While a member is failed, a retry can still change the batch's fate.
    tally.closed = bool(tally.fate and not tally.failed and not tally.due)
    return writes


def _new_parts(store: Records, id: str, news: News) -> set[str]:
    """A member's end may be reported before the opening that added it."""
    parts = {each.part for each in news.openings if each.plan is None}
    parts |= {member.part for member, _ in news.fates if member.part}
    return parts.difference(store.read_records(PARTS + id, list(parts))) if parts else parts


def _count(tally: Tally, news: News, pages: dict[str, bytearray]) -> set[str]:
    """A member's first fate stands, unless that was failure and a retry has succeeded."""
    changed, counts = set(), dict.fromkeys(FATES, 0)
    for member, fate in news.fates:
        page, offset = pages[key := _page_key(member)], member.index % _PAGE
        if offset >= len(page):
            page += bytes(offset + 1 - len(page))
        if page[offset]:
            if (FATES[page[offset] - 1], fate) != ("failed", "succeeded"):
                continue
            counts["failed"] -= 1
        counts[fate] += 1
        page[offset] = FATES.index(fate) + 1
        changed.add(key)
    for fate, more in counts.items():
        setattr(tally, fate, getattr(tally, fate) + more)
    return changed


def _page_key(member: Member) -> str:
    return f"{member.batch}:{member.part}:{member.index // _PAGE}"


def _read_pages(store: Records, keys: Iterable[str]) -> dict[str, bytearray]:
    pages: dict[str, bytearray] = defaultdict(bytearray)
    for some in chunks(list(keys)):
        pages |= {key: bytearray(r.value) for key, r in store.read_records(PAGES, some).items()}
    return pages
