"""The steps that `after_commit` runs. Each can be repeated after an error."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from queuekit.contracts import Envelope
from queuekit.dispatch import after_commit, handle, outbox_upkeep, outbox_workflows
from queuekit.dispatch.outbox_rows import OUTBOX, commit_signal, row_id, starter_of
from queuekit.dispatch.pushing import push_all, push_batch
from queuekit.errors import WriteRefused
from queuekit.lifecycle import refusals, starting, uncommitted
from queuekit.settings.connections import Connection
from queuekit.transactions.held import describe_jobs

log = logging.getLogger("queuekit")


@dataclass(frozen=True)
class _FromOutbox:
    outbox: Connection
    meanwhile = "Committed jobs wait in the outbox until it is back."

    def give_up(self, jobs: Sequence[Envelope], why: str) -> None:
        """A worker relays them."""


class PushRows(_FromOutbox):
    """Push jobs that are also in the outbox, and delete their rows. A refused job keeps its row."""

    blocks = False

    def run(self, store: Connection, jobs: list[Envelope]) -> None:
        refused = {job.id for job, _ in refusals.isolate(partial(push_batch, store), jobs)}
        pushed = [job.id for job in jobs if job.id not in refused]
        outbox_upkeep.clear(self.outbox, OUTBOX + store.name, pushed)


class StartWorkflows(_FromOutbox):
    """Deliver workflows from the outbox. A refused one keeps its rows."""

    blocks = True  # It needs a connection to the outbox, and the caller may hold the only one.

    def run(self, store: Connection, jobs: list[Envelope]) -> None:
        queue = OUTBOX + store.name
        transit = outbox_workflows.Transit(self.outbox.backend, queue, store.backend)
        workflows = {unit[-1].id: unit for unit, _ in starting.units(jobs)}
        starters = [starter_of(workflow) for workflow in workflows.values()]
        for starter, _ in refusals.isolate(transit.deliver, starters):
            del workflows[starter.id]
        for workflow in workflows.values():
            starting.start_members(store.backend, workflow)
        outbox_upkeep.clear(self.outbox, queue, workflows)


@dataclass(frozen=True)
class _Releasing:
    blocks, outbox = False, None
    meanwhile = "Committed jobs wait in it, and this process releases them once it is back."

    def give_up(self, jobs: Sequence[Envelope], why: str) -> None:
        first = uncommitted.first_jobs(jobs)
        log.error(
            "Could not release %s, whose transaction has committed. %s They will be kept as "
            "failed: run `queuekit retry` with these ids.",
            describe_jobs(first, len(first)),
            why,
        )


class Release(_Releasing):
    """End the wait of jobs whose transaction has committed."""

    def run(self, store: Connection, jobs: list[Envelope]) -> None:
        answer = uncommitted.release(store.backend, jobs)
        if handle.unanswered:
            handle.answer([job for job in jobs if job.id not in answer.absent], answer.duplicates)
        if absent := [job for job in jobs if job.id in answer.absent]:
            log.warning(
                "%s no longer had %s to release after their commit. They have run after an earlier "
                "try, were cancelled or moved, or the store has lost data.",
                store.backend.address,
                describe_jobs(absent),
            )


@dataclass(frozen=True)
class ReleaseRows(_Releasing):
    """The same for jobs that wait as outbox rows in a failover connection."""

    destination: Connection

    def run(self, store: Connection, jobs: list[Envelope]) -> None:
        queue = OUTBOX + self.destination.name
        absent = store.backend.signal([commit_signal(queue, row_id(job)) for job in jobs]).absent
        # A row that has passed its deadline is relayed, and its job then waits in its own store.
        if relayed := [job for job in jobs if row_id(job) in absent]:
            after_commit.submit(self.destination, Release(), relayed)


@dataclass(frozen=True)
class _Removing:
    outbox = None
    meanwhile = "It may hold jobs that were rolled back, which are removed once it is back."

    def give_up(self, jobs: Sequence[Envelope], why: str) -> None:
        first = uncommitted.first_jobs(jobs)
        log.warning(
            "Could not remove %s, whose transaction was rolled back. %s They will not run. If "
            "they are listed as failed, run `queuekit forget` with these ids.",
            describe_jobs(first, len(first)),
            why,
        )


@dataclass(frozen=True)
class Remove(_Removing):
    """Delete jobs that waited for a commit which will not come."""

    blocks: bool

    def run(self, store: Connection, jobs: list[Envelope]) -> None:
        uncommitted.remove(store.backend, jobs)


@dataclass(frozen=True)
class RemoveRows(_Removing):
    """The same for jobs that wait as outbox rows in a failover connection."""

    destination: Connection
    blocks = True

    def run(self, store: Connection, jobs: list[Envelope]) -> None:
        if not outbox_workflows.remove_rows(store.backend, jobs, self.destination.name):
            after_commit.submit(self.destination, Remove(blocks=True), jobs)


@dataclass(frozen=True)
class Push:
    """Push jobs that are part of no transaction, but had to wait for the caller's SQLite lock."""

    blocks: bool
    outbox = None
    meanwhile = "Jobs that waited for its lock are pushed once it is back."

    def run(self, store: Connection, jobs: list[Envelope]) -> None:
        if not isinstance(error := push_all(store, jobs), WriteRefused):
            if error:
                raise error
            return
        for unit, is_workflow in list(starting.units(list(jobs))):
            for some in [list(unit)] if is_workflow else ([job] for job in unit):
                count = len(some)
                if isinstance(error := push_all(store, some), WriteRefused):
                    self.give_up(some, str(error))
                elif error:
                    raise error
                del jobs[:count]

    def give_up(self, jobs: Sequence[Envelope], why: str) -> None:
        log.error("Could not store %s. %s", describe_jobs(jobs, len(jobs)), why)
