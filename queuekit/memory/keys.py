"""Which job of a queue holds each unique key."""

from queuekit.contracts import uniqueness
from queuekit.memory.job import Job


class Keys:
    def __init__(self) -> None:
        self._holders: dict[str, Job] = {}
        self._blockers: dict[str, tuple[Job, list[Job]]] = {}
        """By name: its blocker, and the jobs that wait for that job's end."""

    def holder(self, job: Job) -> Job | None:
        """The job that holds the key which this one claims. That may be the job itself."""
        return self._holders.get(_name(job)) if job.claims_key else None

    def take(self, job: Job) -> None:
        """Give the job the key that it claims, if it claims one."""
        if job.claims_key:
            self._holders[_name(job)] = job
            if blocker := self._blockers.get(_name(job)):
                job.blocked = True
                blocker[1].append(job)

    def started(self, job: Job) -> None:
        if job.key.startswith(uniqueness.DEBOUNCED) and self.holder(job) is job:
            self._blockers[_name(job)] = job, []
        if not job.key.startswith(uniqueness.FINISHED):
            self._free(job)

    def cancelled(self, job: Job) -> None:
        # A leased job that still holds its key has it in mode FINISHED.
        if job.token is not None and self.holder(job) is job:
            self._blockers[_name(job)] = job, []
        self._free(job)

    def ended(self, job: Job) -> list[Job]:
        """Free the key of a job that is deleted or failed, and return the jobs that it blocked."""
        self._free(job)
        blocker, blocked = self._blockers.get(_name(job), (None, []))
        if blocker is not job:
            return []
        del self._blockers[_name(job)]
        return blocked

    def _free(self, job: Job) -> None:
        if self.holder(job) is job:
            del self._holders[_name(job)]
        job.claims_key = False


def _name(job: Job) -> str:
    return uniqueness.name_of(job.key)
