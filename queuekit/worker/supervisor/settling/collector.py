"""Collects what has become of each job, and passes it to the log, the metrics and the store."""

import time
from collections import deque
from collections.abc import Mapping, Sequence

from queuekit.contracts import Outcome, Reserved, grouping, retry
from queuekit.contracts.spec import JobSpec
from queuekit.execution.run_result import Ending, ending_of
from queuekit.history.finished import Finished
from queuekit.lifecycle.ends import Ends
from queuekit.lifecycle.results import Value
from queuekit.worker.supervisor.reporting.joblog import JobLog
from queuekit.worker.supervisor.reporting.recorder import Recorder
from queuekit.worker.supervisor.settling.outgoing import Outgoing


class EndCollector:
    """In these methods, `since` is a run's start on the monotonic clock, and `took` its seconds."""

    def __init__(self, worker: str, log: JobLog, recorder: Recorder, *, keeps_order: bool) -> None:
        """`keeps_order` is for a worker that runs one job at a time.

        Jobs that it hands back must reach the store before it reserves any later ones.
        """
        self.worker = worker
        self.outgoing = Outgoing()
        self.runs = self.reorderings = 0
        """How many runs have ended, and how often jobs were handed back while order is kept."""
        self.has_late_start = False
        """Whether a job with a rate could not start in time, since the intake last looked."""
        self.specs: dict[str, JobSpec] = {}
        self.ordered_names: frozenset[str] = frozenset()
        """The names of the jobs that declare an ordered group."""
        self.loads = 0
        """How often a runner has loaded the application, which may change `specs`."""
        self.cancelled: dict[str, bool] = {}
        """By id, the cancelled jobs of the latest survey, and whether to terminate each.

        One that is missing here is still caught, because the store reports it as a conflict.
        """
        self.unannounced: deque[Outcome] = deque(maxlen=10_000)
        """Outcomes that the application's listeners have yet to be told, since no runner saw them.
        """
        self.recorder = recorder
        self.log = log
        self._keeps_order = keeps_order

    def note_load(self, specs: Mapping[str, JobSpec]) -> None:
        """Take the definitions of the newest runner, which has the current code."""
        self.specs.clear()
        self.specs.update(specs)
        self.ordered_names = frozenset(name for name, spec in specs.items() if spec.is_ordered)
        self.loads += 1

    def succeeded(
        self,
        jobs: list[Reserved],
        since: list[float],
        took: list[float],
        values: dict[str, Value],
    ) -> None:
        self.runs += len(jobs)
        started = list(map((time.time() - time.monotonic()).__add__, since))
        ends = self._without_cancelled(
            Ends([Finished("succeeded", jobs, started, took)], [], values)
        )
        for each in ends.finished:
            self.log.succeeded(each.jobs, each.seconds)
            self.recorder.succeeded(each.jobs, each.seconds)
        self.outgoing.add(ends)

    def ended(self, ending: Ending, outcome: Outcome, since: float, took: float) -> None:
        self.runs += ending != "deferred"
        outcome.job.unstarted = ending == "deferred"
        outcome = retry.timed(outcome, since + time.time() - time.monotonic(), took, self.worker)
        if outcome.job.id not in self.cancelled:
            self.log.ended(ending, outcome, took)
            self.recorder.ended(ending, outcome.job, took)
        self.add([outcome], urgent=throttles(outcome))

    def died(self, outcome: Outcome, took: float) -> None:
        """Note a failure that no handler raised, such as a timeout or a crash."""
        if outcome.job.id not in self.cancelled:
            self.unannounced.append(retry.timed(outcome, time.time() - took, took, self.worker))
        self.ended(ending_of(outcome), outcome, time.monotonic() - took, took)

    def interrupted(self, outcome: Outcome) -> None:
        self.log.interrupted(outcome.job)
        self.add([outcome])

    def expired(self, job: Reserved) -> None:
        job.unstarted = True
        self.log.dropped("expired", [job])
        self.outgoing.add(Ends([Finished("expired", [job])]))

    def hand_back(self, jobs: list[Reserved], delay: float | None = None) -> None:
        """Give jobs that have not started back to the store."""
        now = time.monotonic()
        for job in jobs:
            job.unstarted = True
            self.has_late_start |= 0 < job.start_by < now
        if jobs:
            self.reorderings += self._keeps_order
            self.add([retry.hand_back(job, delay) for job in jobs], urgent=self._keeps_order)

    def drop_cancelled(self, jobs: Sequence[Reserved]) -> None:
        """End cancelled jobs that have not started."""
        for job in jobs:
            job.unstarted = True
        self._add_cancelled(Ends([Finished("cancelled", jobs)]))

    def add(self, outcomes: list[Outcome], *, urgent: bool = False) -> None:
        self.outgoing.add(self._without_cancelled(Ends([], outcomes)), urgent=urgent)

    def _without_cancelled(self, ends: Ends) -> Ends:
        if not self.cancelled or not (cancelled := ends.only(self.cancelled)):
            return ends
        self._add_cancelled(cancelled)
        return ends.without(self.cancelled)

    def _add_cancelled(self, ends: Ends) -> None:
        self.log.dropped("cancelled", ends.jobs())
        self.outgoing.add(ends.as_cancelled())


def throttles(outcome: Outcome) -> bool:
    """Whether this failure counts towards an error limit, and so may pause the job's group."""
    limits = grouping.limits_of(outcome.job.group)
    return bool(outcome.failure and limits and limits.errors)
