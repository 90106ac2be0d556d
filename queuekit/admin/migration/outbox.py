"""Fetches the rows of an outbox or a failover store that a worker could not simply relay."""

from contextlib import suppress

import msgspec

from queuekit.admin.migration import paging
from queuekit.admin.migration.jobs import is_old
from queuekit.admin.migration.run import Run
from queuekit.contracts import Backend, Envelope, StoredJob
from queuekit.dispatch.outbox_rows import OUTBOX, unwrap
from queuekit.errors import ConfigError
from queuekit.settings.connections import Connection, configuration


def fetch_rows(run: Run, source: Backend, destination: Connection) -> None:
    """Those of workflows and of cancelled jobs. They are converted once they are here."""
    for queue in source.counts():
        if not _is_bound_for(queue, destination):
            continue
        for page in paging.jobs(source, queue, ("delayed", "ready")):
            if jobs := [job for row in page if (job := _needed(run, row))]:
                paging.push(run.store, jobs)
                ids = [job.id for job in jobs]
                if missed := set(ids) - source.remove(queue, "delayed", ids):
                    source.remove(queue, "ready", list(missed))
                run.count("outbox row", len(jobs))
            run.advance(0)


def _is_bound_for(queue: str, destination: Connection) -> bool:
    if queue.startswith(OUTBOX):
        with suppress(ConfigError):  # It names a connection that this project does not have.
            return configuration().connection(queue.removeprefix(OUTBOX)).primary is destination
    return False


def _needed(run: Run, row: StoredJob) -> Envelope | None:
    try:
        job = unwrap(row)
    except msgspec.DecodeError:
        return None  # The worker that relays it reports the damage.
    if is_old(job):
        return job
    job.cancelled = job.id in run.cancelled
    return job if job.cancelled else None
