"""Whose turn it is among the groups of one queue, and what their limits allow."""

import math
from collections import defaultdict
from collections.abc import Iterable
from itertools import count

from queuekit.contracts import grouping
from queuekit.contracts.grouping import Limits, Usage
from queuekit.memory.job import Job
from queuekit.memory.paging import fitting


class Groups:
    def __init__(self) -> None:
        self._limits: dict[str, Limits | None] = {}
        self._usage: dict[str, Usage] = defaultdict(Usage)
        self._turns: dict[str, int] = defaultdict(int)
        self._next_turn = count(1).__next__

    def joined(self, job: Job, *, sets_limits: bool) -> None:
        name = grouping.group_name(job.group)
        if name and name not in self._limits:
            self._turns[name] = self._next_turn()
        if sets_limits or name not in self._limits:
            self._limits[name] = grouping.limits_of(job.group)

    def failed(self, job: Job, now: float) -> None:
        name = grouping.group_name(job.group)
        if limits := self._limits[name]:
            self._usage[name].failed(limits, 1, now)

    def choose(self, jobs: Iterable[Job], limit: int, now: float) -> list[Job]:
        """One job at a time, from the most urgent group that has waited longest for its turn."""
        lines = {}
        for name, own in _by_group(jobs).items():
            ready = sorted((job for job in own if job.ready_at <= now), key=Job.reserve_order)
            if allowed := ready[: int(min(self._allowance(name, own, now)[0], limit))]:
                lines[name] = allowed[::-1]
        chosen: list[Job] = []
        turns = {name: self._turns[name] for name in lines}
        while lines and len(chosen) < limit:
            name = min(lines, key=lambda each: (-lines[each][-1].priority, turns[each]))
            chosen.append(lines[name].pop())
            turns[name] = self._next_turn()
            if not lines[name]:
                del lines[name]
        for job in (chosen := fitting(chosen, lambda job: len(job.payload))):
            name = grouping.group_name(job.group)
            self._turns[name] = self._next_turn()
            if limits := self._limits[name]:
                self._usage[name].started(limits, [job.id], now)
        return chosen

    def soonest(self, jobs: Iterable[Job], now: float) -> float:
        """When a reserve may find one of these jobs."""
        times = [math.inf]
        for name, own in _by_group(jobs).items():
            allowed, until = self._allowance(name, own, now)
            for job in own:
                held_back = not allowed and job.token is None and job.ready_at <= now
                times.append(until if held_back else job.ready_at)
        return min(times)

    def _allowance(self, name: str, own: list[Job], now: float) -> tuple[float, float]:
        if not (limits := self._limits[name]):
            return math.inf, math.inf
        busy = sum(job.token is not None or job.retry_at > now for job in own)
        return self._usage[name].allowance(limits, busy, now)


def _by_group(jobs: Iterable[Job]) -> dict[str, list[Job]]:
    groups = defaultdict(list)
    for job in jobs:
        groups[grouping.group_name(job.group)].append(job)
    return groups
