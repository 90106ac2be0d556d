"""Accounts for every job, and traces each repeat to its fault. docs/chaos.md has the rules."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from queuekit.history.reading import FinishedJob
from tests.chaos import ledger
from tests.chaos.evidence import RECORDED, Evidence, Run
from tests.chaos.faults import LEASE, Fault
from tests.chaos.ledger import ACCEPTED, FINISHED, STARTED, Entry
from tests.chaos.records import check_record

_CLOCKS = 0.05
"""Seconds by which the store's clock and the ledger's may disagree about a lease."""


@dataclass
class Verdict:
    accepted: int
    failed: int
    lost: int = 0
    retries: int = 0
    duplicates: Counter[str] = field(default_factory=Counter)
    """Those that were traced, by the kind of their fault."""
    unexplained: int = 0
    records: Counter[str] = field(default_factory=Counter)
    """Those in the history, by state."""
    problems: list[str] = field(default_factory=list)


def audit(evidence: Evidence, faults: Sequence[Fault], history: Iterable[FinishedJob]) -> Verdict:
    verdict = Verdict(evidence.count(ACCEPTED), len(evidence.failed))
    tracer = _Tracer(evidence, faults)
    _trace_repeats(evidence, tracer, verdict)
    for record in history:
        job = ledger.key(record.id)
        evidence.add_record(job, record)
        verdict.records[record.state] += 1
        if problem := check_record(evidence, job, record):
            verdict.problems.append(f"Job {job:016x} {problem}: {record} {evidence.runs.get(job)}")
    _find_lost(evidence, verdict)
    verdict.problems += _stored_twice(evidence, tracer)
    return verdict


def _find_lost(evidence: Evidence, verdict: Verdict) -> None:
    """A job that started was stored, even if its producer was killed before it could say so."""
    for job in evidence.without(RECORDED, among=(ACCEPTED, STARTED)):
        if job in evidence.failed_keys:
            continue
        if evidence.has(job, FINISHED):
            verdict.problems.append(f"Job {job:016x} finished, and left no record.")
        else:
            verdict.lost += 1
            verdict.problems.append(f"Job {job:016x} was lost.")


def _stored_twice(evidence: Evidence, tracer: "_Tracer") -> Iterator[str]:
    """A stored job ends once. Only a dispatch that was sent again can store it again."""
    for (job, kind), extra in evidence.extra_ends.items():
        resends = filter(tracer.cause_of_doubt, evidence.doubts.get(job, ()))
        if extra > len(list(resends)):
            ends = "records" if kind == RECORDED else "acknowledgements"
            yield f"Job {job:016x} was stored twice: it has {extra + 1} {ends}."


def _trace_repeats(evidence: Evidence, tracer: "_Tracer", verdict: Verdict) -> None:
    for job, runs in evidence.runs.items():
        retried = [run for run in runs if _raised(run) and _successors(run, runs)]
        causes = [tracer.cause(run, runs) for run in runs if run not in retried]
        causes += [tracer.cause_of_doubt(doubt) for doubt in evidence.doubts.get(job, ())]
        extra = len(runs) - 1 - len(retried)
        traced = [fault.kind for fault in causes if fault][:extra]
        verdict.retries += len(retried)
        verdict.duplicates.update(traced)
        if missing := extra - len(traced):
            verdict.unexplained += missing
            stalled = any(tracer.has_lapsed(run, runs) for run in runs)
            hint = " (a lease lapsed, as when the machine is overloaded)" * stalled
            verdict.problems.append(f"No fault explains why job {job:016x} ran again{hint}: {runs}")


def _raised(run: Run) -> bool:
    return run.end is not None and run.end.kind == ledger.RAISED


def _successors(run: Run, runs: list[Run]) -> list[float]:
    """When the runs began that the store counted as later attempts."""
    return [other.start.time for other in runs if other.start.attempt > run.start.attempt]


class _Tracer:
    def __init__(self, evidence: Evidence, faults: Sequence[Fault]) -> None:
        self._evidence, self._faults = evidence, faults
        self._kills = {pid: fault for fault in faults for pid in fault.killed}

    def cause(self, run: Run, runs: list[Run]) -> Fault | None:
        """The fault that kept this run from being its job's last."""
        start = run.start
        if run.acknowledged:
            return None
        in_flight = self._evidence.in_flight[start.pid]
        if later := _successors(run, runs):
            kill = self._kills.get(start.pid)
            if kill and start in in_flight and kill.start <= min(later):
                return kill
            if fault := self._end_of_lease(start, min(later)):
                return fault
        if start in in_flight and any(other.start.time > start.time for other in runs):
            # To stop a job whose lease is lost, a worker kills its runner and all that runs there.
            ends = (self._lapse(other, math.inf) for other in in_flight if other != start)
            return next(filter(None, ends), None)
        return None

    def cause_of_doubt(self, doubt: Entry) -> Fault | None:
        """The fault that took the reply to a dispatch, which was therefore sent again."""
        call = doubt.time - doubt.value / 1000 - _CLOCKS, doubt.time
        return next((fault for fault in self._faults if fault.overlap(doubt.pid, *call)), None)

    def has_lapsed(self, run: Run, runs: list[Run]) -> bool:
        """Whether its lease ran out before the next attempt, with or without a fault."""
        later = _successors(run, runs)
        return bool(later and not run.acknowledged and any(self._gaps(run.start, min(later))))

    def _end_of_lease(self, start: Entry, taken_at: float) -> Fault | None:
        kill = self._kills.get(start.worker)
        grants = self._evidence.grants[start.worker, start.value]
        if kill and grants and kill.start <= min(taken_at, grants[-1][1] + LEASE):
            return kill
        return self._lapse(start, taken_at)

    def _gaps(self, start: Entry, taken_at: float) -> Iterator[tuple[float, float]]:
        """The times in which a whole lease went by without a renewal."""
        grants = self._evidence.grants[start.worker, start.value]
        next_grants = [answered for _, answered in grants[1:]] + [math.inf]
        for (asked, answered), renewed in zip(grants, next_grants, strict=False):
            if min(renewed, taken_at) >= asked + LEASE - _CLOCKS:
                yield asked, answered + LEASE

    def _lapse(self, start: Entry, taken_at: float) -> Fault | None:
        """The main fault in a whole lease without a renewal, if faults filled half of it."""
        for gap in self._gaps(start, taken_at):
            spans = {f: span for f in self._faults if (span := f.overlap(start.worker, *gap))}
            if _covered(list(spans.values())) >= LEASE / 2:
                return max(spans, key=lambda fault: spans[fault][1] - spans[fault][0])
        return None


def _covered(spans: list[tuple[float, float]]) -> float:
    total, reached = 0.0, -math.inf
    for start, end in sorted(spans):
        total += max(end - max(start, reached), 0)
        reached = max(reached, end)
    return total
