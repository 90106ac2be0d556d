"""A stored job as plain data. Its texts are users' own: escape them wherever they are shown."""

from datetime import UTC, datetime
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from queuekit.contracts import History, State, StoredJob
from queuekit.contracts.retry import read_notes
from queuekit.contracts.spec import read_headers
from queuekit.jobs.secrets import Secrets


class JobDetails(Struct):
    id: str
    name: str
    queue: str
    state: State
    at: datetime
    """When it became or becomes ready, when its lease ends, or when it failed."""
    priority: int
    attempts: int
    failures: int
    crashes: int
    error: str
    traceback: str
    options: dict[str, Any]
    """Those of its dispatch."""
    arguments: dict[str, Any] | None
    """With the secrets hidden, as in the texts."""
    corrupt_payload: str | None
    """In place of `arguments` that cannot be read."""


def details(job: StoredJob) -> JobDetails:
    history, notes = job.history or History(), read_notes(job.history)
    secrets = Secrets(job)
    # The rest of a chain holds the arguments of its later jobs.
    options = replace(read_headers(job.headers), rest="", secrets=())
    return JobDetails(
        id=job.id,
        name=job.name,
        queue=job.queue,
        state=job.state,
        at=datetime.fromtimestamp(job.at, UTC),
        priority=job.priority,
        attempts=history.attempts,
        failures=notes.failures,
        crashes=history.crashes,
        error=secrets.scrub(history.error),
        traceback=secrets.scrub(notes.traceback),
        options=msgspec.to_builtins(options),
        arguments=secrets.arguments,
        corrupt_payload=secrets.scrub_corrupt(job.payload) if secrets.arguments is None else None,
    )
