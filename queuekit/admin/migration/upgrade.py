"""The steps of a migration, in their order."""

import time
from collections.abc import Callable, Mapping, Sequence

from queuekit.admin.counting import in_any_state
from queuekit.admin.doctor import is_set_up
from queuekit.admin.migration import format1 as old
from queuekit.admin.migration import paging, records
from queuekit.admin.migration.batches import Batches
from queuekit.admin.migration.forgotten import report_forgotten_members
from queuekit.admin.migration.jobs import Jobs
from queuekit.admin.migration.lock import Lock
from queuekit.admin.migration.outbox import fetch_rows
from queuekit.admin.migration.run import Report, Run
from queuekit.admin.migration.tasks import convert_tasks
from queuekit.contracts import FORMAT, Backend, Counts, Records, State
from queuekit.contracts.queues import is_internal
from queuekit.errors import ConfigError, QueueError
from queuekit.history.packing import packer
from queuekit.lifecycle.settler import Settler
from queuekit.liveness.heartbeats import WORKER, read_presences
from queuekit.liveness.status_files import is_running
from queuekit.settings.connections import Connection, configuration

Progress = Callable[[int, int], object]

_IDLE: tuple[State, ...] = ("delayed", "ready", "failed")
_IN_MOTION: tuple[State, ...] = ("delayed", "ready", "running", "delayed", "failed")
"""The order in which a job travels while new workers put it off."""
_MOST_SEARCHES = 3
_WAIT_FOR_WORKERS = 5.0
"""Seconds for a new worker to let go of the jobs in format 1 that it has reserved."""


def migrate(connection: Connection, progress: Progress = lambda done, total: None) -> list[Report]:
    """Migrate its store, and those in which jobs wait for it. Its own report comes first."""
    own = connection.primary
    upgrade = Upgrade(own, progress, configuration().outboxes(connection.name))
    own.backend.migrate(upgrade)
    return upgrade.reports


class Upgrade:
    def __init__(
        self, connection: Connection, progress: Progress, sources: Sequence[Connection] = ()
    ) -> None:
        """`sources` are the connections in which jobs may be waiting for this one."""
        self._connection, self._progress = connection, progress
        self._sources = [each for each in sources if each is not connection]
        self._report = Report(connection.backend.address)
        self.reports = [self._report]
        self._seen = self._total = 0

    def check(self, store: Records, format: int) -> None:
        self._dead_workers(store)
        self._report.was_format_1 = True

    def convert(self, store: Backend) -> None:
        dead = self._dead_workers(store)
        sources = self._migrate_sources()
        with Lock(store) as lock:

            def advance(jobs: int) -> None:
                lock.renew()
                self._seen += jobs
                if jobs:
                    self._progress(self._seen, max(self._seen, self._total))

            self._take_back_leases(store, dead)
            run = Run(store, self._report, advance)
            records.convert_results(run)
            records.undo_removals(run)
            records.read_cancellations(run)
            for source in store, *sources:
                fetch_rows(run, source, self._connection)
            records.store_added_members(run)
            self._convert_workflows(run)
            is_complete = not (run.pending or self._report.errors)
            settler = Settler(store, packer(self._connection))
            records.cancel(run, settler, is_complete=is_complete)
            if self._report.was_format_1:
                report_forgotten_members(run)
            for page in paging.records(store, old.HAS_RUN) if is_complete else ():
                paging.delete_records(store, old.HAS_RUN, page)
                advance(0)
            self._report.left = len(run.pending)

    def _dead_workers(self, store: Records) -> list[str]:
        """The token prefixes of the killed workers of format 1. Raises if any may be alive."""
        workers = {
            p: each for p, (each, _) in read_presences(store).items() if each.format < FORMAT
        }
        if alive := [each.id for each in workers.values() if is_running(each) is not False]:
            raise ConfigError(
                f"Workers of an earlier release are using {self._report.address}: "
                f"{', '.join(sorted(alive)[:10])}. Stop them, and run this again. One that was "
                "killed on another machine counts for 15 s longer than its visibility timeout."
            )
        return list(workers)

    def _migrate_sources(self) -> list[Backend]:
        """One that is out of reach must not keep this store's own jobs from running."""
        ready = []
        for source in self._sources:
            try:
                if not is_set_up(source):
                    continue
                if any(each.topic == "format" for each in source.backend.diagnose()):
                    upgrade = Upgrade(source, self._progress)
                    source.backend.migrate(upgrade)
                    self.reports += upgrade.reports
                ready.append(source.backend)
            except QueueError as error:
                self._report.errors.append(
                    f"Jobs may be waiting in the {source.name} connection, which could not be "
                    f"migrated. {error}"
                )
        return ready

    def _take_back_leases(self, store: Backend, dead: list[str]) -> None:
        """In a store that is still in format 1, every lease is that of a worker which is gone."""
        if prefixes := [""] if self._report.was_format_1 else dead:
            for queue in store.counts():
                for prefix in prefixes:
                    store.reclaim(queue, prefix, crashed=True)
        paging.delete_records(store, WORKER, dead)

    def _convert_workflows(self, run: Run) -> None:
        counts, batches = run.store.counts(), Batches(run)
        jobs = Jobs(run, batches, counts)
        if self._report.was_format_1:
            self._search(run, jobs, counts, _IDLE)
        else:
            # One search can miss a job that a worker moves, so search until nothing is found.
            for _ in range(_MOST_SEARCHES):
                if not self._search(run, jobs, counts, _IN_MOTION):
                    break
        convert_tasks(run, jobs)
        for may_give_up in False, not self._report.errors:
            batches.may_give_up = may_give_up
            records.convert_batches(run, batches)
            self._convert_pending(run, jobs, batches)

    def _search(
        self, run: Run, jobs: Jobs, counts: Mapping[str, Counts], states: Sequence[State]
    ) -> int:
        """Openings come last, so that a batch is stored beside the queue of its members."""
        queues = [queue for queue in counts if not is_internal(queue)]
        self._seen, self._total = (
            0,
            sum(in_any_state(counts[q]) - counts[q].waiting for q in queues),
        )
        found = 0
        for queue in *queues, old.OPENINGS:
            for page in paging.jobs(run.store, queue, states):
                found += jobs.convert(page)
                run.advance(len(page))
        return found

    def _convert_pending(self, run: Run, jobs: Jobs, batches: Batches) -> None:
        """Go on while that leads to other jobs, and wait a moment for those that workers hold."""
        deadline = time.monotonic() + _WAIT_FOR_WORKERS
        while run.pending:
            before, is_held = set(run.pending), False
            run.pending.clear()
            batches.look_again()
            for page in paging.find(run.store, sorted(before)):
                jobs.convert(page)
                is_held |= any(job.state == "running" and job.id in run.pending for job in page)
                run.advance(0)
            if run.pending == before:
                if not is_held or time.monotonic() > deadline:
                    return
                time.sleep(0.1)
