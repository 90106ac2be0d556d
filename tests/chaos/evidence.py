"""What the ledger says, reduced to what an audit needs."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from queuekit.contracts import StoredJob
from queuekit.history.reading import FinishedJob
from tests.chaos import ledger
from tests.chaos.ledger import (
    ACCEPTED,
    ACKNOWLEDGED,
    DOUBTED,
    FINISHED,
    GRANTED,
    NOTED,
    RAISED,
    STARTED,
    Entry,
)

RECORDED = NOTED + 1
"""Stands beside the kinds of entry, for a record in the history."""


@dataclass(eq=False)
class Run:
    start: Entry
    end: Entry | None = None
    acknowledged: bool = False
    """The store confirmed that it had deleted the job."""


class Evidence:
    def __init__(
        self, path: Path, failed: Sequence[StoredJob], drained_at: float = math.inf
    ) -> None:
        self.failed, self.failed_keys = failed, {ledger.key(job.id) for job in failed}
        self.drained_at = drained_at
        """When the workers had run out of jobs, in seconds since the epoch."""
        self.runs: dict[int, list[Run]] = {}
        """All the runs of each job that has any other than a single first attempt."""
        self.extra_ends: Counter[tuple[int, int]] = Counter()
        """By job and kind, the acknowledgements and the records beyond the first."""
        self.states: dict[int, tuple[str, ...]] = {}
        """The recorded states of the jobs that have an argument `step`, by its value."""
        self.doubts: dict[int, list[Entry]] = defaultdict(list)
        """By job, the dispatches that ended in `OutcomeUnknown`."""
        self.grants: dict[tuple[int, int], list[tuple[float, float]]] = defaultdict(list)
        """By worker and token, from when to when each successful reserve or renewal lasted."""
        self.in_flight: dict[int, list[Entry]] = defaultdict(list)
        """By runner, its runs that never ended, and the last to end on each of its threads."""
        self._notes: dict[int, list[Entry]] = defaultdict(list)
        self._kinds: dict[int, int] = defaultdict(int)
        """By job, a bit for each kind of entry that it has. Most jobs need nothing else."""
        self._read_all(path)
        self._read_runs(path)

    def has(self, job: int, kind: int) -> bool:
        return bool(self._kinds.get(job, 0) >> kind & 1)

    def count(self, kind: int) -> int:
        return sum(kinds >> kind & 1 for kinds in self._kinds.values())

    def without(self, kind: int, *, among: Sequence[int]) -> Iterator[int]:
        """The jobs that lack this kind of entry, and have one of those."""
        wanted = sum(1 << each for each in among)
        return (job for job, has in self._kinds.items() if has & wanted and not has >> kind & 1)

    def add_record(self, job: int, record: FinishedJob) -> None:
        self._add_end(job, RECORDED)
        if b'"step"' in record.arguments:
            step = json.loads(record.arguments)["step"]
            self.states[step] = (*self.states.get(step, ()), record.state)

    def first_noted(self, topic: str) -> dict[int, float]:
        """When each number was first noted."""
        return {entry.job: entry.time for entry in reversed(self.notes(topic))}

    def notes(self, topic: str) -> list[Entry]:
        """What `ledger.note` wrote, in order. An entry's `job` is the number."""
        return self._notes[ledger.short(topic)]

    def _add_end(self, job: int, kind: int) -> None:
        if self._kinds[job] >> kind & 1:
            self.extra_ends[job, kind] += 1
        self._kinds[job] |= 1 << kind

    def _read_all(self, path: Path) -> None:
        unended, last, kinds = {}, {}, self._kinds
        for entry in ledger.read(path):
            kind, attempt, thread, pid, worker, value, job, time = entry
            if kind == ACCEPTED:
                kinds[job] |= 1 << kind
            elif kind == STARTED:
                if attempt > 1 or kinds[job] >> kind & 1:
                    self.runs[job] = []
                kinds[job] |= 1 << kind
                unended[pid, value, job] = entry
            elif kind in (FINISHED, RAISED):
                last[pid, thread] = unended.pop((pid, value, job))
                kinds[job] |= 1 << kind
            elif kind == ACKNOWLEDGED:
                self._add_end(job, kind)
            elif kind == GRANTED:
                self.grants[worker, value].append((time - job / 1000, time))
            elif kind == DOUBTED:
                self.doubts[job].append(Entry(*entry))
            elif kind == NOTED:
                self._notes[value].append(Entry(*entry))
        for entry in map(Entry._make, [*unended.values(), *last.values()]):
            self.in_flight[entry.pid].append(entry)

    def _read_runs(self, path: Path) -> None:
        runs = {}
        for entry in (Entry(*each) for each in ledger.read(path) if each[6] in self.runs):
            lease = entry.worker, entry.value, entry.job
            if entry.kind == STARTED:
                runs[lease] = Run(entry)
                self.runs[entry.job].append(runs[lease])
            elif entry.kind in (FINISHED, RAISED):
                runs[lease].end = entry
            elif entry.kind == ACKNOWLEDGED and lease in runs:
                runs[lease].acknowledged = True
