"""What the ledger says, reduced to what an audit needs."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from queuekit.contracts import StoredJob
from tests.chaos import ledger
from tests.chaos.ledger import (
    ACCEPTED,
    ACKNOWLEDGED,
    DOUBTED,
    FINISHED,
    GRANTED,
    NOTED,
    STARTED,
    Entry,
)


@dataclass(eq=False)
class Run:
    start: Entry
    end: Entry | None = None
    acknowledged: bool = False
    """The store confirmed that it had deleted the job."""


class Evidence:
    def __init__(self, path: Path, failed: Sequence[StoredJob]) -> None:
        self.failed = failed
        self.accepted: set[int] = set()
        self.started: set[int] = set()
        self.finished: set[int] = set()
        self.repeated: dict[int, list[Run]] = {}
        """All the runs of each job that started more than once."""
        self.doubts: dict[int, list[Entry]] = defaultdict(list)
        """By job, the dispatches that ended in `OutcomeUnknown`."""
        self.grants: dict[tuple[int, int], list[tuple[float, float]]] = defaultdict(list)
        """By worker and token, from when to when each successful reserve or renewal lasted."""
        self.in_flight: dict[int, list[Entry]] = defaultdict(list)
        """By runner, its runs that never ended, and the last to end on each of its threads."""
        self._notes: dict[int, list[Entry]] = defaultdict(list)
        self._survey(path)
        self._follow_repeats(path)

    def notes(self, topic: str) -> list[Entry]:
        """What `ledger.note` wrote, in order. An entry's `job` is the number."""
        return self._notes[ledger.short(topic)]

    def _survey(self, path: Path) -> None:
        unended, last = {}, {}
        for entry in ledger.read(path):
            kind, _, thread, pid, worker, value, job, time = entry
            if kind == ACCEPTED:
                self.accepted.add(job)
            elif kind == STARTED:
                if job in self.started:
                    self.repeated[job] = []
                self.started.add(job)
                unended[pid, value, job] = entry
            elif kind in (FINISHED, ledger.RAISED):
                last[pid, thread] = unended.pop((pid, value, job))
                if kind == FINISHED:
                    self.finished.add(job)
            elif kind == GRANTED:
                self.grants[worker, value].append((time - job / 1000, time))
            elif kind == DOUBTED:
                self.doubts[job].append(Entry(*entry))
            elif kind == NOTED:
                self._notes[value].append(Entry(*entry))
        for entry in map(Entry._make, [*unended.values(), *last.values()]):
            self.in_flight[entry.pid].append(entry)

    def _follow_repeats(self, path: Path) -> None:
        runs = {}
        for entry in (Entry(*each) for each in ledger.read(path) if each[6] in self.repeated):
            lease = entry.worker, entry.value, entry.job
            if entry.kind == STARTED:
                runs[lease] = Run(entry)
                self.repeated[entry.job].append(runs[lease])
            elif entry.kind in (FINISHED, ledger.RAISED):
                runs[lease].end = entry
            elif entry.kind == ACKNOWLEDGED and lease in runs:
                runs[lease].acknowledged = True
