"""Wires the supervisor's duties together, from start to stop."""

import asyncio
import gc
import logging
import os
import signal
import sys
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from time import monotonic
from typing import Any, NamedTuple, NoReturn

from queuekit.errors import QueueError
from queuekit.history.packing import packer
from queuekit.liveness.status_files import Status
from queuekit.settings import backends, connections, project
from queuekit.settings.connections import Configuration, configuration
from queuekit.worker.options import Options
from queuekit.worker.protocol import Ready
from queuekit.worker.supervisor.background.commands import Commands
from queuekit.worker.supervisor.background.declarations import Declarations
from queuekit.worker.supervisor.background.earlier_release import report_earlier_release
from queuekit.worker.supervisor.background.heartbeat import Heartbeat, worker_id
from queuekit.worker.supervisor.background.metrics import Metrics
from queuekit.worker.supervisor.background.neighbours import Neighbours
from queuekit.worker.supervisor.background.relayer import Relayer
from queuekit.worker.supervisor.background.reloading import reload_on_change
from queuekit.worker.supervisor.background.status_file import StatusFile
from queuekit.worker.supervisor.background.upkeep import Upkeep
from queuekit.worker.supervisor.due_queues import DueQueues
from queuekit.worker.supervisor.leasing.leases import Leases
from queuekit.worker.supervisor.notifier import Notifier
from queuekit.worker.supervisor.reporting import banner
from queuekit.worker.supervisor.reporting.joblog import JobLog
from queuekit.worker.supervisor.reporting.logqueue import logging_in_background
from queuekit.worker.supervisor.reporting.recorder import Recorder
from queuekit.worker.supervisor.reserving.balancer import Balancer
from queuekit.worker.supervisor.reserving.early_reserve import EarlyReserve
from queuekit.worker.supervisor.reserving.intake import Intake
from queuekit.worker.supervisor.reserving.queue_watcher import QueueWatcher
from queuekit.worker.supervisor.runners.pool import Pool
from queuekit.worker.supervisor.settling.collector import EndCollector
from queuekit.worker.supervisor.shutdown import Shutdown
from queuekit.worker.supervisor.store_client import StoreClient
from queuekit.worker.supervisor.threads import Threads

log = logging.getLogger("queuekit")

_FINAL_SETTLE_WAIT = 3.0
"""Seconds for which to go on settling jobs once the grace time is over."""


def work(options: Options) -> NoReturn:
    # By default, a thread with a reply from the store could wait 5 ms for the GIL.
    sys.setswitchinterval(0.001)
    with logging_in_background(options):
        asyncio.run(_supervise(options))
    os._exit(0)  # A normal exit would abort if a thread were still reading from the store.


async def _supervise(options: Options) -> None:
    try:
        async with asyncio.TaskGroup() as duties:
            await Supervisor(options, duties).run()
    except ExceptionGroup as group:  # Before Python 3.11.4, `except*` would wrap the error again.
        if all(isinstance(error, QueueError) for error in group.exceptions):
            raise group.exceptions[0] from None
        raise


class _Working(NamedTuple):
    """The parts that exist once the store has answered."""

    client: StoreClient
    intake: Intake
    leases: Leases
    heartbeat: Heartbeat
    relayer: Relayer


class Supervisor:
    def __init__(self, options: Options, group: asyncio.TaskGroup) -> None:
        self._options = options
        self._group = group
        self._duties: list[asyncio.Task[Any]] = []
        self._changed = Notifier()
        self._threads = Threads()
        self._joblog = JobLog()
        self._recorder = Recorder()
        serial = options.processes == options.concurrency == 1
        self._collector = EndCollector(
            worker_id(options), self._joblog, self._recorder, keeps_order=serial
        )
        self._pool = Pool(options, self._collector, self._changed)
        self._shutdown = Shutdown(options.grace)
        self._working: _Working | None = None
        self._root = project.find_root()
        self._status_file = StatusFile(self._status)
        self._client: StoreClient | None = None
        self._metrics = None
        if options.metrics_port:
            place = options.metrics_host, options.metrics_port
            self._metrics = Metrics(*place, self._pool, self._recorder.lifetime)

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGCHLD, self._pool.reap_dead)
        if seconds := self._options.max_time:
            loop.call_later(seconds, self._shutdown.finish, f"it has worked for {seconds:g} s")
        self._begin(self._pool.run())
        self._begin(self._status_file.run())
        if self._options.reload:
            self._begin(reload_on_change(self._root, self._pool))
        starting = self._begin(self._start())
        try:
            await self._shutdown.begun.wait()
            starting.cancel()
            await self._stop()
        finally:
            # A runner that ended while the loop closes would make asyncio print a traceback.
            loop.remove_signal_handler(signal.SIGCHLD)
            self._pool.abandon()
            self._joblog.summarise()
            for duty in self._duties:
                duty.cancel()

    def _begin(self, duty: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        self._duties.append(self._group.create_task(duty))
        return self._duties[-1]

    def _status(self) -> Status:
        connection = self._client.connection.name if self._client else ""
        return Status(
            *(worker_id(self._options), os.getpid(), str(self._root), connection, monotonic()),
            served_at=self._pool.served_at(),
            answered_at=self._working.heartbeat.answered_at if self._working else None,
            has_jobs=bool(self._collector.specs),
        )

    async def _start(self) -> None:
        options, changed = self._options, self._changed
        await self._threads.run(_import_likely_backend, options)
        ready = await self._pool.first_ready()
        client = self._client = await self._threads.run(self._connect, ready)
        if self._metrics:
            self._metrics.store = client.backend
        due_queues = DueQueues(options.queues, strict=options.balance == "off")
        upkeep = Upkeep(
            client, packer(client.connection, self._collector.worker, self._collector.specs)
        )
        declarations = Declarations(client, self._collector)
        leases = Leases(
            client,
            ready.rules,
            self._pool,
            self._collector,
            upkeep.pack,
            due_queues,
            declarations.digests,
            changed,
        )
        code = sorted(ready.specs), declarations.digests
        heartbeat = Heartbeat(options, client, self._pool, due_queues, leases.prefix, *code)
        banner.describe_worker(heartbeat.presence, client.backend.address, ready)
        await heartbeat.register()
        neighbours = Neighbours(client, self._collector, due_queues)
        await neighbours.look()
        gc.freeze()

        commands = Commands(self._pool, self._collector, neighbours)
        early_reserve = EarlyReserve(due_queues.serves, changed)
        queue_watcher = QueueWatcher(client, leases.expect, early_reserve, commands.apply, changed)
        relayer = Relayer(self._threads, options.connection)
        balancer = Balancer(options, due_queues, self._pool)
        intake = Intake(options, client, due_queues, early_reserve, balancer, leases, changed)
        self._working = _Working(client, intake, leases, heartbeat, relayer)
        self._status_file.refresh()
        for duty in (
            *leases.duties(),
            queue_watcher.poll(),
            queue_watcher.listen(),
            heartbeat.run(),
            neighbours.run(),
        ):
            self._begin(duty)
        recovery = self._begin(heartbeat.recover_predecessors_jobs())

        async def check_all_sources() -> None:
            """Bring in jobs from every source, before `--stop-when-empty` decides to stop."""
            await recovery
            await relayer.catch_up()
            await declarations.catch_up(heartbeat.write_now)
            await queue_watcher.survey()

        async def take_jobs() -> None:
            # A dead worker with this id may hold jobs, which should run before newer ones.
            if options.id:
                await asyncio.wait([recovery], timeout=2)
            await queue_watcher.survey()
            await self._take_jobs(intake, check_all_sources)

        for duty in (
            take_jobs(),
            relayer.run(),
            declarations.run(heartbeat.write_now),
            upkeep.run(),
        ):
            self._begin(duty)
        self._begin(banner.describe_store(client))
        self._begin(report_earlier_release(client))
        self._begin(self._recorder.run(client))
        if options.balance == "auto":
            self._begin(balancer.follow_backlogs(client, self._recorder.mean_seconds))
            self._begin(balancer.scale(lambda: intake.reserving))
        if options.memory:
            self._begin(self._pool.limit_memory(options.memory))

    def _connect(self, ready: Ready) -> StoreClient:
        values = {os.fsdecode(key): os.fsdecode(value) for key, value in ready.settings.items()}
        connections.adopt(Configuration(values, self._root, {}))
        return StoreClient(configuration().connection(self._options.connection), self._threads)

    async def _take_jobs(
        self, intake: Intake, check_all_sources: Callable[[], Awaitable[None]]
    ) -> None:
        if self._options.stop_when_empty and not self._collector.specs:
            return self._shutdown.finish("it has no jobs to run")
        # A worker that has found no job definitions reserves nothing. It may be in the wrong
        # folder, and would put off every job and in the end fail it.
        await self._changed.until(lambda: self._collector.specs)
        return self._shutdown.finish(await intake.run(check_all_sources))

    async def _stop(self) -> None:
        if self._working:
            self._working.intake.close()
        self._pool.close()
        drained = self._begin(self._drain())
        overdue = self._begin(self._shutdown.overdue.wait())
        await asyncio.wait([drained, overdue], return_when=asyncio.FIRST_COMPLETED)
        self._pool.abandon()
        await asyncio.wait([drained], timeout=_FINAL_SETTLE_WAIT)
        if self._working and (held := len(self._working.leases.jobs())):
            log.warning("The store was not told of %d jobs, so they will run again.", held)
        log.info(
            "Stopped after %s job%s.",
            f"{self._collector.runs:,}",
            "s" * (self._collector.runs != 1),
        )

    async def _drain(self) -> None:
        await self._changed.until(lambda: self._pool.finished)
        if self._working:
            client, intake, leases, heartbeat, relayer = self._working
            await self._changed.until(lambda: not (leases.holds_jobs or intake.reserving))
            with suppress(TimeoutError):
                await asyncio.wait_for(relayer.close(), _FINAL_SETTLE_WAIT)
            with suppress(TimeoutError):
                async with asyncio.timeout(1):
                    await heartbeat.unregister()
                    await self._recorder.flush(client)
                    await self._threads.run(configuration().close)


def _import_likely_backend(options: Options) -> None:
    """Import the backend while the first runner loads, to save time.

    Errors are ignored, because only the runner knows the application's settings for sure.
    """
    with suppress(QueueError, KeyError):
        backends.load(configuration().connection(options.connection).kind)
