"""A job in memory."""

from dataclasses import dataclass

from msgspec.structs import replace

from queuekit.contracts import (
    BATCH_BYTES,
    Attempts,
    Envelope,
    Reserved,
    State,
    StoredJob,
    grouping,
    uniqueness,
)


@dataclass
class Job:
    id: str
    queue: str
    name: str
    payload: bytes
    headers: str
    priority: int
    attempts: Attempts | None
    failed: bool
    place: float
    """When it became or becomes ready, or failed. A lease leaves this as it is."""
    key: str
    group: str
    holds: bool
    """Whether it holds its key."""
    token: str | None = None
    deadline: float = 0.0
    due: float = 0.0
    """When an ordered job, which keeps its place, is to run again."""

    @classmethod
    def of(cls, job: Envelope, now: float) -> "Job":
        content = job.id, job.queue, job.name, job.payload, job.headers, job.priority, job.attempts
        place = now + job.delay if job.at is None else job.at
        holds = job.key[:1] not in ("", uniqueness.FREED) and not job.failed
        return cls(*content, job.failed, place, job.key, job.group, holds)

    @property
    def at(self) -> float:
        return max(self.place, self.due) if self.token is None else self.deadline

    def state(self, now: float) -> State:
        if self.failed:
            return "failed"
        if self.at <= now:
            return "ready"
        return "delayed" if self.token is None else "running"

    def turn(self) -> tuple[int, float, str]:
        return -self.priority, self.place, self.id

    def take_back(self, *, crashed: bool) -> None:
        self.token = None
        if crashed:
            past = self.attempts or Attempts()
            self.attempts = replace(past, count=past.count + 1, crashes=past.crashes + 1)

    def lease(self, token: str, deadline: float) -> Reserved:
        self.token, self.deadline = token, deadline
        self.holds = self.holds and self.key[0] == uniqueness.FINISHED
        content = self.name, self.payload, self.headers, self.attempts, self.key, self.group
        return Reserved(self.id, self.queue, token, *content)

    def release(self, delay: float | None, now: float) -> None:
        self.token = None
        if grouping.is_ordered(self.group):
            self.due = now + delay if delay else 0
        elif delay is not None:
            self.place = now + delay

    def stored(self, now: float) -> StoredJob:
        content = self.name, self.payload, self.headers, self.priority
        key = self.key if self.holds or not self.key else uniqueness.FREED + self.key[1:]
        return StoredJob(
            self.id, self.queue, *content, self.state(now), self.at, self.attempts, key, self.group
        )


def fitting(jobs: list[Job]) -> list[Job]:
    """The first jobs, up to the one that fills a batch."""
    size = 0
    for count, job in enumerate(jobs, 1):
        size += len(job.payload)
        if size >= BATCH_BYTES:
            return jobs[:count]
    return jobs
