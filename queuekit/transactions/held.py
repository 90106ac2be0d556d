"""The jobs that a transaction holds, and what it asks of the code that stores them."""

import math
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from queuekit.contracts import Envelope
from queuekit.settings.connections import Connection
from queuekit.transactions import drivers
from queuekit.transactions.callers import Observer
from queuekit.transactions.databases import JoinedConnection

Await = Callable[[Awaitable[None]], object]
"""Lets synchronous code that runs for an event loop wait without blocking that loop."""


class Delivery(Protocol):
    """Takes some held jobs through the end of their transaction.

    Call `write` just before COMMIT, and `send` and `run_inline` after it. If there is no commit
    after all, call `roll_back`, or `leave_unknown` if nobody can tell.
    """

    def write(self, joined: JoinedConnection, *, prepared: bool = False) -> None:
        """Store the jobs so that none can run yet. If this raises, the commit must not go ahead.

        A transaction that is `prepared` for a two-phase commit takes no more statements.
        """

    def send(self, await_: Await | None = None) -> None:
        """Let the jobs run. After a `write` this raises nothing, because the data is committed."""

    def run_inline(self, await_: Await | None = None) -> None:
        """Run the jobs of the `sync` connection."""

    def roll_back(self) -> None: ...

    def leave_unknown(self) -> None: ...

    def write_for_workers(self, joined: JoinedConnection, psycopg: object) -> list[Connection]:
        """Write the jobs for a transaction whose commit cannot be seen. No other call follows.

        If that is not possible for some connections, nothing is written and they are returned.
        """

    def send_regardless(self, *, locked: bool) -> None:
        """For jobs that are no part of the transaction, and have only waited for its lock on
        SQLite. `locked` says that the caller may still hold that lock."""


@dataclass(slots=True, eq=False)
class Held:
    """One dispatch's jobs for one connection."""

    connection: Connection
    jobs: list[Envelope]
    new_delivery: Callable[[Sequence["Held"]], Delivery]
    line: str = ""
    """The file and line that dispatched them."""
    job: Observer | None = None
    """The running job that dispatched them, if any."""
    handling: BaseException | None = None
    """The exception that this job was handling at the time, if any."""
    sequence: int = 0
    last_savepoint: float = math.inf
    """A savepoint with a greater sequence number does not contain them, even if it is open."""


def delivery_of(dispatches: Sequence[Held]) -> Delivery:
    """Return the delivery for these dispatches, of which there must be at least one."""
    return dispatches[0].new_delivery(dispatches)


def after_failed_commit(delivery: Delivery, error: BaseException, family: str) -> None:
    if drivers.refused_commit(error, family):
        delivery.roll_back()
    else:
        delivery.leave_unknown()


def describe(dispatches: Sequence[Held], most: int = 5) -> str:
    """The jobs, and the lines that dispatched them."""
    jobs = describe_jobs([job for held in dispatches for job in held.jobs])
    lines = list(dict.fromkeys(held.line for held in dispatches))
    return f"{jobs}, dispatched at {', '.join(lines[:most])}{' and others' * (len(lines) > most)}"


def describe_jobs(jobs: Sequence[Envelope], most: int = 20) -> str:
    named = ", ".join(f"{job.name} {job.id}" for job in jobs[:most])
    rest = f" and {len(jobs) - most:,} more" if len(jobs) > most else ""
    noun = "job" if len(jobs) == 1 else "jobs"
    return f"{len(jobs):,} {noun} ({named}{rest})"
