"""What has become of jobs, on its way to the log and the store."""

from collections import deque

from queuekit.contracts import Outcome, Reserved, retry
from queuekit.contracts.spec import JobSpec
from queuekit.worker.protocol import Ending
from queuekit.worker.supervisor.bell import Bell
from queuekit.worker.supervisor.joblog import JobLog


class Results:
    def __init__(self, log: JobLog) -> None:
        self.done: list[Reserved] = []
        self.outcomes: list[Outcome] = []
        self.arrived = Bell()
        self.runs = 0
        self.specs: dict[str, JobSpec] = {}
        self.unheard: deque[Outcome] = deque(maxlen=10_000)
        """Outcomes that no runner was alive to tell its listeners."""
        self._log = log

    def succeeded(self, jobs: list[Reserved], took: list[float]) -> None:
        self.runs += len(jobs)
        self.done += jobs
        self._log.succeeded(jobs, took)
        self.arrived.ring()

    def ended(self, ending: Ending, outcome: Outcome, took: float) -> None:
        self.runs += ending != "deferred"
        self._log.ended(ending, outcome, took)
        self._add([outcome])

    def died(self, outcome: Outcome, took: float) -> None:
        """It timed out or crashed."""
        self.ended("failed" if outcome.action == "fail" else "retrying", outcome, took)
        self.unheard.append(outcome)

    def interrupted(self, outcome: Outcome) -> None:
        self._log.interrupted(outcome.job)
        self._add([outcome])

    def hand_back(self, jobs: list[Reserved], delay: float | None = None) -> None:
        if jobs:
            self._add([retry.hand_back(job, delay) for job in jobs])

    def _add(self, outcomes: list[Outcome]) -> None:
        self.outcomes += outcomes
        self.arrived.ring()
