"""What has become of jobs, sorted by what must happen before they are settled."""

from collections import deque

from queuekit.contracts import Outcome, Reserved, grouping, retry
from queuekit.contracts.spec import JobSpec, read_headers
from queuekit.execution.results import Ending, ending_of
from queuekit.worker.supervisor.reporting.joblog import JobLog
from queuekit.worker.supervisor.reporting.recorder import Recorder
from queuekit.worker.supervisor.settling.cancellations import Cancellations
from queuekit.worker.supervisor.settling.tray import Tray


class Results:
    def __init__(self, log: JobLog, recorder: Recorder, *, keeps_order: bool) -> None:
        """A worker that runs one job at a time keeps their order also when it hands some back."""
        self.plain, self.followed, self.with_sequels = Tray(), Tray(), Tray()
        self.runs = self.reorderings = 0
        self.specs: dict[str, JobSpec] = {}
        self.cancellations = Cancellations()
        self.values: dict[str, tuple[bytes, str]] = {}
        """By id, what a job has returned, or why that cannot be kept."""
        self.dropped: set[str] = set()
        """The ids among `followed.done` that were cancelled."""
        self.unheard: deque[Outcome] = deque(maxlen=10_000)
        """Outcomes that no runner was alive to tell its listeners."""
        self.recorder = recorder
        self._log = log
        self._keeps_order = keeps_order

    def succeeded(self, jobs: list[Reserved], took: list[float]) -> None:
        jobs = self._note_successes(jobs, took)
        if followed := [job for job in jobs if job.headers and read_headers(job.headers).followed]:
            self.followed.add(followed, [])
            ids = {job.id for job in followed}
            jobs = [job for job in jobs if job.id not in ids]
        self.plain.add(jobs, [])

    def returned(self, job: Reserved, took: float, value: bytes, error: str) -> None:
        """It succeeded, and keeps its result."""
        self.values[job.id] = value, error
        self.followed.add(self._note_successes([job], [took]), [])

    def _note_successes(self, jobs: list[Reserved], took: list[float]) -> list[Reserved]:
        """Returns those that count, which a job that was told of its cancellation does not."""
        self.runs += len(jobs)
        if told := self.cancellations.told:
            self.cancelled([job for job in jobs if job.id in told])
            took = [
                each for job, each in zip(jobs, took, strict=True) if job.id not in self.dropped
            ]
            jobs = [job for job in jobs if job.id not in self.dropped]
        self._log.succeeded(jobs, took)
        self.recorder.succeeded(jobs, took)
        return jobs

    def ended(self, ending: Ending, outcome: Outcome, took: float) -> None:
        self.runs += ending != "deferred"
        if not self.cancellations.covers(outcome.job):
            self._log.ended(ending, outcome, took)
            self.recorder.ended(ending, outcome.job, took)
        self.add([outcome], urgent=throttles(outcome))

    def died(self, outcome: Outcome, took: float) -> None:
        """It timed out or crashed."""
        if not self.cancellations.covers(outcome.job):
            self.unheard.append(outcome)
        self.ended(ending_of(outcome), outcome, took)

    def interrupted(self, outcome: Outcome) -> None:
        self._log.interrupted(outcome.job)
        self.add([outcome])

    def hand_back(self, jobs: list[Reserved], delay: float | None = None) -> None:
        if jobs:
            self.reorderings += self._keeps_order
            self.add([retry.hand_back(job, delay) for job in jobs], urgent=self._keeps_order)

    def cancelled(self, jobs: list[Reserved]) -> None:
        ids = {job.id for job in jobs}
        self.dropped |= ids
        self.cancellations.told -= ids
        self._log.cancelled(jobs)
        self.followed.add(jobs, [])

    def add(self, outcomes: list[Outcome], *, urgent: bool = False) -> None:
        for outcome in outcomes:
            if self.cancellations.covers(outcome.job):
                self.cancelled([outcome.job])
            else:
                self._tray_for(outcome).add([], [outcome], urgent=urgent)

    def _tray_for(self, outcome: Outcome) -> Tray:
        if outcome.action != "fail":
            return self.followed if outcome.successor else self.plain
        spec = self.specs.get(outcome.job.name)
        if spec and spec.on_failure:
            return self.with_sequels
        followed = read_headers(outcome.job.headers).followed or (spec and spec.keep_result)
        return self.followed if followed else self.plain


def throttles(outcome: Outcome) -> bool:
    """Whether it may put its group to rest."""
    return bool(
        outcome.failure and (limits := grouping.limits_of(outcome.job.group)) and limits.errors
    )
