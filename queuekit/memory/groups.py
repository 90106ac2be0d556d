"""Keeps the groups of one queue between reserves, and shows their jobs to the scheduler."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping

from queuekit.contracts import Reserved, grouping
from queuekit.contracts.scheduling import NOTHING, Group, ReadyJob, Scheduler
from queuekit.memory.job import Job


class Groups:
    def __init__(self) -> None:
        self._by_name = {"": Group(0, turn=0)}
        self._last_turn = 0

    def joined(self, job: Job, *, sets_limits: bool) -> None:
        """Take note of a job that a reserve is to look at."""
        name = grouping.group_name(job.group)
        if sets_limits or name not in self._by_name:
            group = self._by_name.setdefault(name, Group(len(self._by_name)))
            group.limits = grouping.limits_of(job.group)

    def failed(self, job: Job, now: float) -> None:
        group = self._by_name[grouping.group_name(job.group)]
        if group.limits:
            group.usage.failed(group.limits, 1, now)

    def refund(self, lease: Reserved, now: float) -> None:
        self._by_name[grouping.group_name(lease.group)].usage.refund(lease.counted_until, 1, now)

    def choose(
        self, jobs: Mapping[str, Job], limit: int, margin: float, now: float
    ) -> tuple[list[Job], dict[str, float]]:
        """The jobs that a reserve gets, out of those that neither wait nor have failed.

        With them comes `Scheduler.counted_until`.
        """
        busy: dict[int, int] = {}
        ready: dict[int, list[ReadyJob]] = {}
        scheduler: Scheduler[Group] = Scheduler(now, self._last_turn, lambda: busy, margin=margin)
        for group, own in self._grouped(jobs.values()):
            busy[group.number] = _slots_in_use(own, now)
            ready[group.number] = first = sorted(
                (group.number, *job.reserve_order(), len(job.payload))
                for job in own
                if job.ready_at <= now
            )
            group.rank = first[0][1] if first else NOTHING
            scheduler.add(group)
        chosen: list[str] = []
        while shares := scheduler.share_out(limit - len(chosen)):
            for group, share in shares:
                ids = scheduler.take(group, ready[group.number], share)
                del ready[group.number][: len(ids)]
                chosen += ids
        self._last_turn = scheduler.last_turn
        return [jobs[id] for id in chosen], scheduler.counted_until

    def soonest(self, jobs: Iterable[Job], now: float) -> float:
        """When a reserve may find one of these jobs."""
        times = [math.inf]
        for group, own in self._grouped(jobs):
            allowed, until = math.inf, math.inf
            if group.limits:
                allowed, until = group.usage.allowance(group.limits, _slots_in_use(own, now), now)
            for job in own:
                held_back = not allowed and job.token is None and job.ready_at <= now
                times.append(until if held_back else job.ready_at)
        return min(times)

    def _grouped(self, jobs: Iterable[Job]) -> list[tuple[Group, list[Job]]]:
        by_name = defaultdict(list)
        for job in jobs:
            by_name[grouping.group_name(job.group)].append(job)
        return [(self._by_name[name], own) for name, own in by_name.items()]


def _slots_in_use(jobs: list[Job], now: float) -> int:
    """A job of an ordered group keeps its slot while it waits for a retry."""
    return sum(job.token is not None or job.retry_at > now for job in jobs)
