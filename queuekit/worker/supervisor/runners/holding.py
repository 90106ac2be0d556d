"""The jobs that one runner has been sent, read off its board."""

import re
from array import array
from collections.abc import Iterator
from operator import attrgetter
from typing import NamedTuple, cast

from queuekit.contracts import Reserved, grouping
from queuekit.worker.board import DONE, FREE, REPORTED, RUNNING, SENT, SKIPPED, Board
from queuekit.worker.protocol import Run

_RUNS = {state: re.compile(b"%c%c*" % (state, state)) for state in range(REPORTED + 1)}
_group = attrgetter("group")
_VISIBLE_AFTER = 0.002
"""By then each process has seen what the other wrote."""


class Started(NamedTuple):
    job: Reserved
    since: float


class Holding:
    def __init__(self, board: Board) -> None:
        self._board = board
        self._jobs: list[Reserved | None] = [None] * board.size
        self._revoked_at: float | None = None
        self.load = 0
        """The slots in use."""
        self.awaiting_skip = 0
        """Those of them whose jobs were taken back, and which the runner has yet to skip."""

    @property
    def is_taking_back(self) -> bool:
        """While jobs are on their way back, newer ones that were sent would overtake them."""
        return bool(self.awaiting_skip or (self.load and self._revoked_at is not None))

    def jobs(self) -> list[Reserved]:
        return list(filter(None, self._jobs)) if self.load else []

    def place(self, jobs: list[Reserved], now: float) -> Iterator[Run]:
        for start, end in self._runs(FREE):
            run, jobs = jobs[: end - start], jobs[end - start :]
            end = start + len(run)
            self._jobs[start:end] = run
            self._board.since[start:end] = array("d", [now]) * len(run)
            if any(map(_group, run)):
                self._board.in_group_slot[start:end] = bytes(
                    grouping.has_slots(j.group) for j in run
                )
            self._board.states[start:end] = bytes([SENT]) * len(run)
            self.load += len(run)
            yield Run(start, run)
            if not jobs:
                return

    def take_done(self) -> tuple[list[Reserved], list[float], list[float]]:
        """The jobs that have succeeded, when each started, and the seconds that each took."""
        self._board.called[0] = 0
        jobs: list[Reserved | None] = []
        since: list[float] = []
        took: list[float] = []
        for start, end in self._runs(DONE):
            since += self._board.since[start:end].tolist()
            took += self._board.took[start:end].tolist()
            jobs += self._free(start, end)
        return cast(list[Reserved], jobs), since, took

    def take_reported(self, slot: int) -> tuple[Reserved, float, float]:
        job = cast(Reserved, self._free(slot, slot + 1)[0])
        return job, self._board.since[slot], self._board.took[slot]

    def revoke(self, now: float) -> None:
        """Ask for the jobs that have not started. `take_revoked` has them a moment later."""
        for start, end in self._runs(SENT):
            if 0 in self._board.revoked[start:end]:
                self._board.revoked[start:end] = b"\1" * (end - start)
                self._revoked_at = now

    def take_revoked(self, now: float) -> list[Reserved]:
        jobs = []
        for start, end in self._runs(SKIPPED):
            jobs += self._free(start, end)
        self.awaiting_skip -= sum(job is None for job in jobs)
        if self._revoked_at is not None and now - self._revoked_at >= _VISIBLE_AFTER:
            self._revoked_at = None
            for slot in self._slots(SENT):
                if self._board.revoked[slot] and self._jobs[slot]:
                    jobs.append(self._jobs[slot])
                    self._jobs[slot] = None
                    self.awaiting_skip += 1
        return list(filter(None, jobs))

    def waiting_since(self) -> float | None:
        """Roughly when the oldest job that has not started was sent, if there is one."""
        sent = [start for start, end in self._runs(SENT) if self._jobs[end - 1]]
        return min((self._board.since[slot] for slot in sent), default=None)

    def started(self) -> list[Started]:
        return self._in(RUNNING)

    def unreported(self) -> list[Started]:
        """Jobs that have ended badly, and whose report has not arrived."""
        return self._in(REPORTED)

    def _in(self, state: int) -> list[Started]:
        since = self._board.since
        return [Started(job, since[n]) for n in self._slots(state) if (job := self._jobs[n])]

    def _slots(self, state: int) -> list[int]:
        return [slot for start, end in self._runs(state) for slot in range(start, end)]

    def _runs(self, state: int) -> list[tuple[int, int]]:
        states = self._board.states.tobytes()
        return [run.span() for run in _RUNS[state].finditer(states)] if state in states else []

    def _free(self, start: int, end: int) -> list[Reserved | None]:
        jobs = self._jobs[start:end]
        self._jobs[start:end] = [None] * len(jobs)
        for flags in (self._board.in_group_slot, self._board.states, self._board.revoked):
            flags[start:end] = bytes(len(jobs))
        self.load -= len(jobs)
        return jobs
