"""Decides whose turn it is among the groups of a queue, and how many jobs each may start.

It reads no store and no clock. A backend loads its groups and repeats a round until the reserve is
full: ask `share_out` for the groups, read the first ready jobs of each, and pass them to `take`.
Then it saves the groups that have changed. Redis makes the same decisions in `reserve.lua`.
"""

import heapq
import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Generic, TypeVar

import msgspec

from queuekit.contracts.backend import BATCH_BYTES, BATCH_JOBS
from queuekit.contracts.grouping import GROUPS_A_ROUND, Limits, Usage

UNKNOWN, NOTHING = -101, 101
"""A rank is a negated priority, so the least comes first. These two stand for a group whose ready
jobs may have any priority, and for one that has no ready job."""

ReadyJob = tuple[int, int, float, str, int]
"""Its group's number, its rank, when it became ready, its id, and the size of its payload."""


class Group(msgspec.Struct, gc=False):
    number: int
    """Tells it from the other groups of its queue. The jobs without a group have 0."""
    limits: Limits | None = None
    rank: int = NOTHING
    """The rank of its first ready job, or a more urgent one."""
    turn: int | None = None
    """Its place among the groups that take turns. None while it has no job that may start."""
    usage: Usage = msgspec.field(default_factory=Usage)
    until: float = math.inf
    """While it has no turn: when to look at it again."""


G = TypeVar("G", bound=Group)


class Scheduler(Generic[G]):
    """The decisions of one reserve."""

    def __init__(
        self,
        now: float,
        last_turn: int,
        count_busy: Callable[[], dict[int, int]],
        horizon: tuple[int, ...] = (NOTHING,),
        *,
        many_groups: bool = False,
        margin: float = 0,
    ) -> None:
        """`count_busy` gives the slots in use by group, and is called only if a limit needs them.

        A backend that has loaded only the first groups gives the rank and turn of the last one as
        `horizon`. No group behind that gets a share, because it would pass those not loaded.
        `many_groups` says that the loaded ones alone fill a round. `margin` is that of the reserve.
        """
        self.last_turn = last_turn
        self.changed: dict[int, G] = {}
        """The groups to save, by number."""
        self.turns_taken = 0
        self.counted_until: dict[str, float] = {}
        """For `Reserved.counted_until`, by the id of each job that a rate has counted."""
        self._margin = margin
        self._now = now
        self._count_busy = count_busy
        self._horizon = horizon
        self._many_groups = many_groups
        self._room = BATCH_BYTES
        self._waiting: list[tuple[int, int, int, float, G]] = []
        """A heap of the groups by rank and turn, each with how many jobs it may start."""

    def add(self, group: G) -> None:
        """Put the group among those that wait for a turn, or let it rest if it may start no job."""
        allowed = math.inf
        if limits := group.limits:
            busy = self._busy.get(group.number, 0) if limits.concurrency or limits.errors else 0
            allowed, group.until = group.usage.allowance(limits, busy, self._now)
        if allowed and group.rank != NOTHING:
            if group.turn is None:
                group.turn = self._next_turn()
            heapq.heappush(self._waiting, (group.rank, group.turn, group.number, allowed, group))
        elif group.number:
            group.turn = None
            self.changed[group.number] = group
            if group.rank == NOTHING:
                group.until = group.usage.forgotten_at() or math.inf

    def share_out(self, wanted: int) -> list[tuple[G, int]]:
        """The groups of the next round, each with its share of the jobs. Empty ends the reserve."""
        if not (self._waiting and wanted and self._room > 0):
            return []
        rank = self._waiting[0][0]
        if rank == UNKNOWN:  # These get no share yet: `take` only learns their rank.
            return [(group, 0) for group, _ in self._pop(rank, BATCH_JOBS)]
        if not (first := self._pop(rank, min(wanted, GROUPS_A_ROUND))):
            return []
        each = wanted // len(first)
        shares = [(group, int(min(each, allowed))) for group, allowed in first]
        left = wanted - sum(count for _, count in shares)
        # Further groups get what the division and the limits have left over.
        while left > 0 and (further := self._pop(rank, 1)):
            group, allowed = further[0]
            shares.append((group, int(min(each, allowed, left))))
            left -= shares[-1][1]
        return shares

    def take(self, group: G, ready: Sequence[ReadyJob], share: int) -> list[str]:
        """The ids of the group's jobs to lease.

        `ready` has its first ready jobs in order: more than `share` of them, unless it has no more.
        """
        ids = []
        for _, rank, _, id, size in ready[:share]:
            if rank > group.rank or self._room <= 0:
                break
            ids.append(id)
            self._room -= size
        group.rank = ready[len(ids)][1] if len(ready) > len(ids) else NOTHING
        self.changed[group.number] = group
        if ids:
            self.turns_taken += 1
            group.turn = self._next_turn()
            if limits := group.limits:
                group.usage.started(limits, ids, self._now + self._margin)
                if limits.rate:
                    self.counted_until |= dict.fromkeys(ids, group.usage.starts[-1][0])
                if limits.concurrency or limits.errors:
                    self._busy[group.number] = self._busy.get(group.number, 0) + len(ids)
            # One group among many most likely has a free slot by its next turn, so it keeps that.
            if self._many_groups and group.number and self._horizon[0] <= group.rank < NOTHING:
                return ids
        self.add(group)
        return ids

    def _pop(self, rank: int, most: int) -> list[tuple[G, float]]:
        """The next groups of this rank, each with how many jobs it may start."""
        waiting = self._waiting
        found: list[tuple[G, float]] = []
        while len(found) < most and waiting and waiting[0][0] == rank:
            if rank != UNKNOWN and waiting[0][:2] > self._horizon:
                break
            _, _, _, allowed, group = heapq.heappop(waiting)
            found.append((group, allowed))
        return found

    @cached_property
    def _busy(self) -> dict[int, int]:
        return self._count_busy()

    def _next_turn(self) -> int:
        self.last_turn += 1
        return self.last_turn
