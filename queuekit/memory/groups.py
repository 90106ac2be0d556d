"""Whose turn it is, and what the groups' limits allow."""

import math
from collections import defaultdict
from itertools import count

from queuekit.contracts import grouping
from queuekit.contracts.grouping import Limits, Usage
from queuekit.memory.job import Job, fitting


class Groups:
    def __init__(self) -> None:
        self._limits: dict[tuple[str, str], Limits | None] = {}
        self._usage: dict[tuple[str, str], Usage] = defaultdict(Usage)
        self._turns: dict[tuple[str, str], int] = defaultdict(int)
        self._tickets = count(1)

    def pushed(self, job: Job) -> None:
        group = _group(job)
        if job.group and group not in self._limits:
            self._turns[group] = next(self._tickets)
        self._limits[group] = grouping.limits_of(job.group)

    def failed(self, job: Job, now: float) -> None:
        if limits := self._limits[_group(job)]:
            self._usage[_group(job)].failed(limits, 1, now)

    def choose(self, jobs: list[Job], limit: int, now: float) -> list[Job]:
        """One job at a time, from the most urgent group that has waited longest for its turn."""
        lines = {}
        for group, own in _by_group(jobs).items():
            ready = sorted((job for job in own if job.state(now) == "ready"), key=Job.turn)
            if allowed := ready[: int(min(self._allowance(group, own, now)[0], limit))]:
                lines[group] = allowed[::-1]
        chosen: list[Job] = []
        turns = {group: self._turns[group] for group in lines}
        while lines and len(chosen) < limit:
            group = min(lines, key=lambda each: (-lines[each][-1].priority, turns[each]))
            chosen.append(lines[group].pop())
            turns[group] = next(self._tickets)
            if not lines[group]:
                del lines[group]
        for job in (chosen := fitting(chosen)):
            self._turns[_group(job)] = next(self._tickets)
            if limits := self._limits[_group(job)]:
                self._usage[_group(job)].started(limits, [job.id], now)
        return chosen

    def soonest(self, jobs: list[Job], now: float) -> float:
        """When a reserve may find a job."""
        times = [math.inf]
        for group, own in _by_group(jobs).items():
            allowed, until = self._allowance(group, own, now)
            for job in own:
                if not job.failed:
                    held_back = not allowed and job.token is None and job.at <= now
                    times.append(until if held_back else job.at)
        return min(times)

    def _allowance(self, group: tuple[str, str], own: list[Job], now: float) -> tuple[float, float]:
        if not (limits := self._limits[group]):
            return math.inf, math.inf
        busy = sum(job.token is not None or job.due > now for job in own)
        return self._usage[group].allowance(limits, busy, now)


def _group(job: Job) -> tuple[str, str]:
    return job.queue, grouping.group_name(job.group)


def _by_group(jobs: list[Job]) -> dict[tuple[str, str], list[Job]]:
    groups = defaultdict(list)
    for job in jobs:
        groups[_group(job)].append(job)
    return groups
