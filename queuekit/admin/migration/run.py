"""What the steps of one migration share, and what it reports."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import msgspec

from queuekit.admin.migration import format1 as old
from queuekit.admin.migration import paging
from queuekit.contracts import Backend, Envelope
from queuekit.contracts.batching import chunks
from queuekit.lifecycle.batches import awaits_turn
from queuekit.lifecycle.once import push_id

T = TypeVar("T")


@dataclass
class Report:
    address: str
    was_format_1: bool = False
    converted: Counter[str] = field(default_factory=Counter)
    """How many of each kind of thing, by a noun in the singular."""
    left: int = 0
    """The jobs that are still in format 1, for another migration to take in."""
    warnings: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    """About other stores, in which jobs may be waiting for this one."""


@dataclass
class Run:
    store: Backend
    report: Report
    advance: Callable[[int], None]
    """Takes the number of jobs just looked at. It also renews the lock, so each page calls it."""
    pending: set[str] = field(default_factory=set)
    """The ids of the jobs in format 1 that need another look."""
    cancelled: set[str] = field(default_factory=set)
    """The ids of the jobs and batches that format 1's records cancel."""

    def count(self, noun: str, number: int = 1) -> None:
        if number:
            self.report.converted[noun] += number

    def warn(self, text: str) -> None:
        if text not in self.report.warnings:
            self.report.warnings.append(text)

    def decode(self, value: bytes, type_: type[T], what: str, *, json: bool = False) -> T | None:
        """None, with a warning, if the value is damaged."""
        try:
            return (msgspec.json if json else msgspec.msgpack).decode(value, type=type_)  # type: ignore[no-any-return]
        except msgspec.DecodeError as error:
            self.warn(f"{what} is corrupt, and was left out: {error}")
            return None

    def push_old(self, jobs: Sequence[Envelope]) -> None:
        """Store jobs in format 1, which are then converted like any others."""
        paging.push(self.store, jobs)
        self.pending.update(job.id for job in jobs)

    def have_run(self, ids: Sequence[str]) -> set[str]:
        """Those that have ended in format 1, or that a migration has taken in already."""
        found: set[str] = set()
        for some in chunks(ids):
            markers = {push_id(id): id for id in some}
            found.update(self.store.read_records(old.HAS_RUN, some))
            found.update(markers[each.id] for each in self.store.read_results(list(markers)))
        return found

    def have_started(self, nodes: dict[str, old.Node]) -> set[str]:
        """The keys of the nodes that a worker of format 1 had begun to store when it died."""
        jobs, batches = {}, {}
        for key, node in nodes.items():
            for each in old.starting_with(node):
                if isinstance(each, old.Step):
                    jobs[each.job.id] = key
                else:
                    batches[each.id] = key
        keys, started = jobs | batches, self.have_run(list(jobs))
        for some in chunks(list(keys)):
            started.update(j.id for j in self.store.find(some, small=True) if not awaits_turn(j))
        for some in chunks(list(batches)):
            started.update(self.store.read_records(old.COUNTS, some))
            started.update(each.id for each in self.store.read_results(some))
        return {keys[id] for id in started}

    def is_cancelled(self, ids: Iterable[str]) -> bool:
        return not self.cancelled.isdisjoint(ids)
