"""One stored job, and the state that it is in at a given time."""

import math
from dataclasses import dataclass, field

from msgspec.structs import replace

from queuekit.contracts import (
    SMALL_PAYLOAD,
    Attempts,
    Envelope,
    Reserved,
    State,
    StoredJob,
    Wait,
    grouping,
    uniqueness,
)
from queuekit.memory.signals import Signals


@dataclass(eq=False)
class Job:
    id: str
    queue: str
    name: str
    payload: bytes
    headers: str
    priority: int
    attempts: Attempts | None
    key: str
    group: str
    place: float
    """When it became or becomes ready, began to wait, or failed. A lease leaves this as it is."""
    failed: bool
    wait: Wait | None
    cancelled: bool
    claims_key: bool
    """Whether it holds its key, or is to take it when its wait ends."""
    signals: Signals = field(default_factory=Signals)
    blocked: bool = False
    """Whether it waits for the end of a cancelled job that held its key."""
    terminate: bool = False
    token: str | None = None
    lease_end: float = 0.0
    retry_at: float = 0.0
    """When a job of an ordered group, which keeps its place, is to run again."""

    @classmethod
    def of(cls, job: Envelope, now: float) -> "Job":
        start = now if job.wait else now + job.delay
        failed = job.failed and not job.wait
        return cls(
            id=job.id,
            queue=job.queue,
            name=job.name,
            payload=job.payload,
            headers=job.headers,
            priority=job.priority,
            attempts=job.attempts,
            key=job.key,
            group=job.group,
            place=start if job.at is None else job.at,
            failed=failed,
            wait=job.wait,
            cancelled=job.cancelled,
            claims_key=uniqueness.takes_key(job.key) and not failed and not job.cancelled,
        )

    @property
    def deadline(self) -> float:
        """When its wait runs out."""
        if self.wait is None or self.wait.seconds is None:
            return math.inf
        return self.place + self.wait.seconds

    @property
    def ready_at(self) -> float:
        """When a reserve can take it, for a job that neither waits nor has failed."""
        return max(self.place, self.retry_at) if self.token is None else self.lease_end

    @property
    def claims_key_if_revived(self) -> bool:
        return self.failed and uniqueness.takes_key(self.key) and not self.cancelled

    def state(self, now: float) -> State:
        """A deadline that makes a job ready is not seen here: `Queue.advance` ends that wait."""
        if self.failed or self.deadline <= now:
            return "failed"
        if self.wait or self.blocked:
            return "waiting"
        if self.ready_at <= now:
            return "ready"
        return "delayed" if self.token is None else "running"

    def at(self, now: float) -> float:
        """The time that inspection reports."""
        return self.deadline if self.deadline <= now else self.ready_at

    def reserve_order(self) -> tuple[int, float, str]:
        return -self.priority, self.place, self.id

    def lease(self, token: str, end: float) -> Reserved:
        self.token, self.lease_end = token, end
        content = self.name, self.payload, self.headers, self.attempts, self.key, self.group
        return Reserved(self.id, self.queue, token, *content, self.cancelled)

    def take_back(self, *, crashed: bool) -> None:
        self.token = None
        if crashed:
            past = self.attempts or Attempts()
            self.attempts = replace(past, count=past.count + 1, crashes=past.crashes + 1)

    def release(self, delay: float | None, now: float) -> None:
        self.token = None
        if grouping.is_ordered(self.group):
            self.retry_at = now + delay if delay else 0
        elif delay is not None:
            self.place = now + delay

    def stored(self, now: float, *, small: bool = False) -> StoredJob:
        wait = self.wait
        if wait and self.deadline <= now:
            wait = replace(wait, seconds=0)  # They count from `at`, which is now the deadline.
        is_freed = self.key and not (self.claims_key or self.claims_key_if_revived)
        return StoredJob(
            id=self.id,
            queue=self.queue,
            name=self.name,
            payload=b"" if small and len(self.payload) > SMALL_PAYLOAD else self.payload,
            headers=self.headers,
            priority=self.priority,
            state=self.state(now),
            at=self.at(now),
            attempts=self.attempts,
            key=uniqueness.in_mode(self.key, uniqueness.FREED) if is_freed else self.key,
            group=self.group,
            wait=wait,
            cancelled=self.cancelled,
        )
