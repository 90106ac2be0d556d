"""Backends with one fault each, which the conformance suite must find."""

import threading

from msgspec import UNSET
from msgspec.structs import replace

from queuekit.contracts import (
    Conflicts,
    Page,
    Settlement,
    grouping,
)
from queuekit.contracts.queues import main_queue
from queuekit.memory import MemoryBackend


class IgnoresTokens(MemoryBackend):
    def _queue(self, name, now):
        queue = super()._queue(name, now)
        queue.held = lambda id, token: queue.jobs.get(id)
        return queue


class IgnoresPriority(MemoryBackend):
    def push(self, jobs):
        return super().push([replace(job, priority=0) for job in jobs])


class FoldsCase(MemoryBackend):
    def push(self, jobs):
        return super().push([replace(job, queue=job.queue.lower()) for job in jobs])


class ReleasesToTheBack(MemoryBackend):
    def settle(self, settlement):
        outcomes = [replace(each, delay=each.delay or 0) for each in settlement.outcomes]
        return super().settle(replace(settlement, outcomes=outcomes))


class ForgetsCrashes(MemoryBackend):
    def reclaim(self, queue, prefix, *, crashed):
        return super().reclaim(queue, prefix, crashed=False)


class Rewrites(MemoryBackend):
    """Applies its `changes` to each job on the way in."""

    def push(self, jobs):
        return super().push([replace(job, **self.changes(job)) for job in jobs])


class FreesKeysAtTheStart(Rewrites):
    def changes(self, job):
        return {"key": job.key and "s" + job.key[1:]}


class IgnoresLimits(Rewrites):
    def changes(self, job):
        return {"group": grouping.group_name(job.group)}


class IgnoresOrder(Rewrites):
    def changes(self, job):
        return {"group": job.group.removesuffix(" 1") + " 0" if job.group else ""}


class TakesNoTurns(MemoryBackend):
    def reserve(self, queue, *args):
        for group in self._queues[queue].groups._by_name.values():
            group.turn = 0
        return super().reserve(queue, *args)


class ForgetsErrors(MemoryBackend):
    def settle(self, settlement):
        outcomes = [replace(each, failure=False) for each in settlement.outcomes]
        return super().settle(replace(settlement, outcomes=outcomes))


class ForgetsIdleGroups(MemoryBackend):
    def reserve(self, queue, *args):
        if not self.counts():
            for group in self._queues[queue].groups._by_name.values():
                group.usage = grouping.Usage()
        return super().reserve(queue, *args)


class NeverRests(MemoryBackend):
    def reserve(self, *args):
        return replace(super().reserve(*args), wait=0)


class IgnoresExpectations(MemoryBackend):
    def write_records(self, writes):
        return super().write_records([replace(write, expect=UNSET) for write in writes])


class SettlesInPart(MemoryBackend):
    """Writes the history before it looks for conflicts."""

    def settle(self, settlement):
        super().settle(Settlement(settlement.queue, history=settlement.history))
        return super().settle(replace(settlement, history=None))


class NamesOneConflict(MemoryBackend):
    def settle(self, settlement):
        conflicts = super().settle(settlement)
        return Conflicts(conflicts.stale) if conflicts.stale else conflicts


class IgnoresAbsentJobs(MemoryBackend):
    def _conflicts(self, settlement, now):
        return replace(super()._conflicts(settlement, now), absent=set())


class IgnoresCancellations(MemoryBackend):
    def _conflicts(self, settlement, now):
        return replace(super()._conflicts(settlement, now), cancelled=set())


class ChecksResultsEarly(MemoryBackend):
    """Looks for an exclusive result in one step, and writes it in another."""

    def __init__(self):
        super().__init__()
        self.all_have_looked = threading.Barrier(4)

    def settle(self, settlement):
        if taken := self.read_results([each.id for each in settlement.results]):
            return Conflicts(taken={each.id for each in taken})
        self.all_have_looked.wait(60)
        results = [replace(each, exclusive=False) for each in settlement.results]
        return super().settle(replace(settlement, results=results))


class CountsRepeatedSignals(MemoryBackend):
    def _signal(self, signals, now):
        for each in signals:
            for job in self._named(each.queue, [each.id], now):
                job.signals.weight += each.weight * any(s.name == each.name for s in job.signals)
        return super()._signal(signals, now)


class IgnoresWeights(MemoryBackend):
    def signal(self, signals):
        return super().signal([replace(each, weight=1) for each in signals])


class MissesEarlySignals(MemoryBackend):
    def settle(self, settlement):
        for job in self._named(settlement.queue, [o.job.id for o in settlement.outcomes], 0):
            job.signals.weight = 0
        return super().settle(settlement)


class ConsumesNothing(MemoryBackend):
    def settle(self, settlement):
        return super().settle(replace(settlement, consumed=()))


class RunsJobsThatShouldFail(Rewrites):
    def changes(self, job):
        return {"wait": job.wait and replace(job.wait, fails=False)}


class WaitingJobsLoseTheirKey(Rewrites):
    def changes(self, job):
        return {"key": "x" + job.key[1:] if job.wait and job.key else job.key}


class RunsBesideACancelledHolder(MemoryBackend):
    def cancel(self, queue, *args, **kwargs):
        marked = super().cancel(queue, *args, **kwargs)
        self._queues[queue]._keys._blockers.clear()
        return marked


class ForgetsToTerminate(MemoryBackend):
    def cancel(self, queue, ids, states, *, terminate=False):
        return super().cancel(queue, ids, states)


class ReadsLargePayloads(MemoryBackend):
    def find(self, ids, *, small=False):
        return super().find(ids)


class PagesByOffset(MemoryBackend):
    def scan(self, queue, state, only, limit, cursor=""):
        offset = int(cursor or 0)
        found = super().scan(queue, state, only, 1000).items[offset : offset + limit]
        return Page(found, str(offset + limit) if found else None)


class ScansEverythingAtOnce(MemoryBackend):
    def scan_records(self, kind, cursor=""):
        return Page(list(self.read_records(kind).items()), None)


class FiltersHistoryLate(MemoryBackend):
    def list_history(self, limit, before="", *, id="", queue=None):
        newest = super().list_history(limit, before, queue=queue)
        return [each for each in newest if not id or each.first_id <= id <= each.last_id]


class TrimsByAgeOnly(MemoryBackend):
    def trim_history(self, before, most_bytes):
        return super().trim_history(before, 1 << 60)


class ReachesOneWay(MemoryBackend):
    def reaches(self, queue, other):
        return queue == "default" or main_queue(queue) == main_queue(other)
