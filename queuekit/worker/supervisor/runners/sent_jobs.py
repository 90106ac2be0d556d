"""Tracks the jobs that were sent to one runner, by reading and writing its board."""

import re
from array import array
from collections.abc import Iterator
from operator import attrgetter
from typing import NamedTuple, cast

from queuekit.contracts import Reserved, grouping
from queuekit.lifecycle.results import Value
from queuekit.worker.board import DONE, FREE, REPORTED, RETURNED, RUNNING, SENT, SKIPPED, Board
from queuekit.worker.protocol import RunJobs

_RANGE_PATTERNS = {state: re.compile(b"%c%c*" % (state, state)) for state in range(REPORTED + 1)}
"""By state, a pattern that finds consecutive slots in that state."""
_group = attrgetter("group")
_VISIBLE_AFTER = 0.002
"""Seconds after which each process is sure to see what the other wrote to the board."""


class Started(NamedTuple):
    job: Reserved
    since: float


class Done(NamedTuple):
    jobs: list[Reserved]
    since: list[float]
    took: list[float]
    values: dict[str, Value]


class SentJobs:
    def __init__(self, board: Board) -> None:
        self._board = board
        self._jobs: list[Reserved | None] = [None] * board.size
        self._revoked_at: float | None = None
        self.load = 0
        """The number of slots in use."""
        self.awaiting_skip = 0
        """How many of those held a job that was taken back, which the runner has yet to skip."""

    @property
    def is_taking_back(self) -> bool:
        """Whether jobs are being taken back. Jobs that were sent now would overtake them."""
        return bool(self.awaiting_skip or (self.load and self._revoked_at is not None))

    def jobs(self) -> list[Reserved]:
        return list(filter(None, self._jobs)) if self.load else []

    def place(self, jobs: list[Reserved], now: float) -> Iterator[RunJobs]:
        """Put jobs in free slots, and yield the messages that carry them to the runner."""
        for start, end in self._ranges(FREE):
            part, jobs = jobs[: end - start], jobs[end - start :]
            end = start + len(part)
            self._jobs[start:end] = part
            self._board.since[start:end] = array("d", [now]) * len(part)
            if any(map(_group, part)):
                self._board.in_group_slot[start:end] = bytes(
                    grouping.has_slots(j.group) for j in part
                )
            self._board.states[start:end] = bytes([SENT]) * len(part)
            self.load += len(part)
            yield RunJobs(start, part)
            if not jobs:
                return

    def take_done(self) -> Done:
        """Free the slots of succeeded jobs, and return all that the board says of them."""
        self._board.idle_sent[0] = 0
        done = Done([], [], [], {})
        returned = [self._read_values(*each, done.values) for each in self._ranges(RETURNED)]
        for start, end in sorted([*returned, *self._ranges(DONE)]):
            done.since.extend(self._board.since[start:end].tolist())
            done.took.extend(self._board.took[start:end].tolist())
            done.jobs.extend(cast(list[Reserved], self._free(start, end)))
        return done

    def _read_values(self, start: int, end: int, values: dict[str, Value]) -> tuple[int, int]:
        """Return the range of these slots whose values could be read."""
        for slot, job in enumerate(cast(list[Reserved], self._jobs[start:end]), start):
            if (value := self._board.read_value(slot, job.id)) is None:
                return start, slot
            values[job.id] = Value(value)
        return start, end

    def take_reported(self, slot: int) -> tuple[Reserved, float, float]:
        """Free a reported job's slot, and return the job, its start time and its duration."""
        job = cast(Reserved, self._free(slot, slot + 1)[0])
        return job, self._board.since[slot], self._board.took[slot]

    def revoke(self, now: float) -> None:
        """Tell the runner to skip its unstarted jobs.

        `take_revoked` returns them a moment later.
        """
        for start, end in self._ranges(SENT):
            if 0 in self._board.revoked[start:end]:
                self._board.revoked[start:end] = b"\1" * (end - start)
                self._revoked_at = now

    def take_revoked(self, now: float) -> list[Reserved]:
        """Return the revoked jobs that the runner has skipped, or is now certain to skip."""
        jobs = []
        for start, end in self._ranges(SKIPPED):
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
        sent = [start for start, end in self._ranges(SENT) if self._jobs[end - 1]]
        return min((self._board.since[slot] for slot in sent), default=None)

    def started(self) -> list[Started]:
        return self._jobs_in(RUNNING)

    def unreported(self) -> list[Started]:
        """Return the jobs that have ended with a message which has not arrived yet."""
        return self._jobs_in(REPORTED)

    def _jobs_in(self, state: int) -> list[Started]:
        since = self._board.since
        return [Started(job, since[n]) for n in self._slots(state) if (job := self._jobs[n])]

    def _slots(self, state: int) -> list[int]:
        return [slot for start, end in self._ranges(state) for slot in range(start, end)]

    def _ranges(self, state: int) -> list[tuple[int, int]]:
        """Return the start and end of each range of consecutive slots in this state."""
        states = self._board.states.tobytes()
        return (
            [match.span() for match in _RANGE_PATTERNS[state].finditer(states)]
            if state in states
            else []
        )

    def _free(self, start: int, end: int) -> list[Reserved | None]:
        jobs = self._jobs[start:end]
        self._jobs[start:end] = [None] * len(jobs)
        for flags in (self._board.in_group_slot, self._board.states, self._board.revoked):
            flags[start:end] = bytes(len(jobs))
        self.load -= len(jobs)
        return jobs
