"""The end of a run: drain the store, delete the failed jobs, and look for what is left."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from time import monotonic

from queuekit.contracts import BATCH_JOBS, Backend, Signal, State, StoredJob
from queuekit.contracts.batching import chunks
from queuekit.history.packing import packer
from queuekit.lifecycle import cancelling
from queuekit.lifecycle.follow_ups import FOLLOW_UP
from queuekit.lifecycle.settler import Settler
from queuekit.settings.connections import Connection
from tests.chaos import ledger
from tests.chaos.fleet import Fleet
from tests.support import Store

PATIENCE = 90
"""Seconds for which a run may make no progress."""

_LASTING_KEYS = ("meta", "results", "result_ends", "history", "history_summaries", "history_data")
_TABLES_OF_JOBS = ("jobs", "signals", "holders", "groups", "cancellations")


@dataclass
class Ending:
    failed: list[StoredJob]
    drained_at: float
    problems: list[str]


def finish(fleet: Fleet, folder: Path, connection: Connection, killed_producers: int) -> Ending:
    backend, counts = connection.backend, ledger.Counts(folder / ledger.FILE)
    (folder / ledger.STOP).touch()
    codes = {host: host.process.wait(PATIENCE) for host in fleet.producers}
    _drain(backend, counts)
    end = Ending(list(_jobs(backend, "failed")), time.time(), [])

    # A producer that was killed while it stored a workflow has left a guard, which would delete
    # those jobs in an hour. The signal ends its wait now.
    guards = [job for job in _jobs(backend, "waiting") if job.name == FOLLOW_UP]
    if len(guards) > killed_producers:
        end.problems.append(f"{len(guards)} workflows were left half stored: {guards}")
    backend.signal([Signal(job.queue, job.id) for job in guards])
    # A failed job keeps its batches and later steps stored, because a retry could let them go on.
    for some in chunks(end.failed):
        cancelling.forget(Settler(backend, packer(connection)), some)
    _drain(backend, counts)

    for host in fleet.workers:
        fleet.wait_until_working(host)
    codes |= {host: host.process.stop() for host in fleet.workers}
    for host, code in codes.items():
        if code:
            end.problems.append(f"{host.name} exited with {code}: {host.process.output[-2000:]}")
    end.problems += [f"The store still holds {what}." for what in _remains(fleet.store, backend)]
    return end


def _drain(backend: Backend, counts: ledger.Counts) -> None:
    """No look at several queues is a snapshot, so two in a row must find nothing to do."""
    acknowledged, moved_at, idle_looks = -1, monotonic(), 0
    while idle_looks < 2:
        time.sleep(0.05)
        if acknowledged < (acknowledged := counts[ledger.ACKNOWLEDGED]):
            moved_at, idle_looks = monotonic(), 0
        waits, stored = backend.survey().waits, backend.counts()
        assert monotonic() - moved_at < PATIENCE, f"the store does not drain: {waits} {stored}"
        # Only the guard of a half-stored workflow is due later than that, and `finish` ends it.
        is_busy = any(wait < PATIENCE for wait in waits.values()) or any(
            each.ready or each.delayed or each.running for each in stored.values()
        )
        idle_looks = 0 if is_busy else idle_looks + 1


def _jobs(backend: Backend, state: State) -> Iterator[StoredJob]:
    for queue in backend.counts():
        offset = 0
        while page := backend.browse(queue, state, offset, BATCH_JOBS):
            offset += len(page)
            yield from page


def _remains(store: Store, backend: Backend) -> Iterator[str]:
    """The server is asked as well, because it sees what the backend has lost track of."""
    yield from (f"{counts} in {queue}" for queue, counts in backend.counts().items())
    yield from (f"{job.name} {job.id} {job.headers}" for job in _jobs(backend, "waiting"))
    if store.kind == "redis":
        for node in getattr(store.server, "nodes", [store.server]):
            for key in node.execute("KEYS", "*"):
                name = key.partition("}:")[2]
                if "{@}" not in key and name not in (*_LASTING_KEYS, "side:meta"):
                    yield key
        return
    for name in _TABLES_OF_JOBS:
        table = f"{store.prefix}{'.' if store.kind == 'postgres' else '_'}{name}"
        for row in store.server.execute(f"SELECT * FROM {table} LIMIT 10"):
            if (name, row[0]) != ("groups", "-"):  # That row only counts a queue's turns.
                yield f"a row of {name}: {str(row)[:200]}"
