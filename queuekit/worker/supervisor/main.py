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

from queuekit.contracts.status import Status
from queuekit.errors import QueueError
from queuekit.history.packing import packer
from queuekit.settings import backends, connections, project
from queuekit.settings.connections import Configuration, configuration
from queuekit.worker.options import Options
from queuekit.worker.protocol import Ready
from queuekit.worker.supervisor.background.commands import Commands
from queuekit.worker.supervisor.background.earlier_release import report_earlier_release
from queuekit.worker.supervisor.background.heartbeat import Heartbeat, worker_id
from queuekit.worker.supervisor.background.metrics import Metrics
from queuekit.worker.supervisor.background.relayer import Relayer
from queuekit.worker.supervisor.background.reloading import reload_on_change
from queuekit.worker.supervisor.background.status_file import StatusFile
from queuekit.worker.supervisor.background.ticker import Ticker
from queuekit.worker.supervisor.background.upkeep import Upkeep
from queuekit.worker.supervisor.leasing.leases import Leases
from queuekit.worker.supervisor.link import Link
from queuekit.worker.supervisor.notifier import Notifier
from queuekit.worker.supervisor.reporting import banner
from queuekit.worker.supervisor.reporting.joblog import JobLog
from queuekit.worker.supervisor.reporting.logqueue import logging_in_background
from queuekit.worker.supervisor.reporting.recorder import Recorder
from queuekit.worker.supervisor.reserving.balancer import Balancer
from queuekit.worker.supervisor.reserving.early_reserve import EarlyReserve
from queuekit.worker.supervisor.reserving.intake import Intake
from queuekit.worker.supervisor.reserving.queue_watcher import QueueWatcher
from queuekit.worker.supervisor.reserving.schedule import Schedule
from queuekit.worker.supervisor.runners.pool import Pool
from queuekit.worker.supervisor.settling.results import Results
from queuekit.worker.supervisor.shutdown import Shutdown
from queuekit.worker.supervisor.threads import Threads

log = logging.getLogger("queuekit")

_LAST_DELIVERY = 3.0
"""Seconds for outcomes to reach the store once the grace time is over."""


def work(options: Options) -> NoReturn:
    sys.setswitchinterval(0.001)  # a reply from the store should not wait 5 ms for the GIL
    with logging_in_background(options):
        asyncio.run(_supervise(options))
    os._exit(0)  # Python aborts if it finalises while a thread is reading from the store


async def _supervise(options: Options) -> None:
    try:
        async with asyncio.TaskGroup() as duties:
            await Supervisor(options, duties).run()
    except* QueueError as errors:
        raise errors.exceptions[0] from None


class _Working(NamedTuple):
    """The parts that exist once the store has answered."""

    link: Link
    intake: Intake
    leases: Leases
    heartbeat: Heartbeat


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
        self._results = Results(
            worker_id(options), self._joblog, self._recorder, keeps_order=serial
        )
        self._pool = Pool(options, self._results, self._changed)
        self._shutdown = Shutdown(options.grace)
        self._working: _Working | None = None
        self._root = project.find_root()
        self._status_file = StatusFile(self._status)
        self._link: Link | None = None
        self._metrics = None
        if options.metrics_port:
            place = options.metrics_host, options.metrics_port
            self._metrics = Metrics(*place, self._pool, self._recorder.lifetime)

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGCHLD, self._pool.bury_dead)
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
        connection = self._link.connection.name if self._link else ""
        return Status(
            *(worker_id(self._options), os.getpid(), str(self._root), connection, monotonic()),
            served_at=self._pool.served_at(),
            answered_at=self._working.heartbeat.answered_at if self._working else None,
            has_jobs=bool(self._results.specs),
        )

    async def _start(self) -> None:
        options, changed = self._options, self._changed
        await self._threads.run(_import_likely_backend, options)
        ready = await self._pool.first_ready()
        link = self._link = await self._threads.run(self._connect, ready)
        if self._metrics:
            self._metrics.store = link.backend
        schedule = Schedule(options.queues, strict=options.balance == "off")
        upkeep = Upkeep(link, packer(link.connection, self._results.worker, self._results.specs))
        leases = Leases(
            link, ready.rules, self._pool, self._results, upkeep.pack, schedule.expect, changed
        )
        heartbeat = Heartbeat(options, link, self._pool, leases.prefix, sorted(ready.specs))
        banner.describe_worker(heartbeat.presence, link.backend.address, ready)
        await heartbeat.arrive()
        gc.freeze()

        commands = Commands(self._pool, self._results)
        early_reserve = EarlyReserve(schedule.serves, changed)
        queue_watcher = QueueWatcher(link, leases.expect, early_reserve, commands.heed, changed)
        relayer = Relayer(self._threads, options.connection)
        ticker = Ticker(link, self._results.specs)
        balancer = Balancer(options, schedule, self._pool)
        intake = Intake(options, link, schedule, early_reserve, balancer, leases, changed)
        self._working = _Working(link, intake, leases, heartbeat)
        self._status_file.refresh()
        for duty in (
            *leases.duties(),
            queue_watcher.poll(),
            queue_watcher.listen(),
            heartbeat.run(),
        ):
            self._begin(duty)
        recovery = self._begin(heartbeat.succeed_predecessors())

        async def look_again() -> None:
            await recovery
            await relayer.catch_up()
            await ticker.catch_up()
            await queue_watcher.survey()

        async def take_jobs() -> None:
            if options.id:  # a dead predecessor's jobs come before newer ones
                await asyncio.wait([recovery], timeout=2)
            await queue_watcher.survey()
            await self._take_jobs(intake, look_again)

        for duty in (take_jobs(), relayer.run(), ticker.run(), upkeep.run()):
            self._begin(duty)
        self._begin(banner.describe_store(link))
        self._begin(report_earlier_release(link))
        self._begin(self._recorder.run(link))
        if options.balance == "auto":
            self._begin(balancer.follow_backlogs(link, self._recorder.mean_seconds))
            self._begin(balancer.scale(lambda: intake.reserving))
        if options.memory:
            self._begin(self._pool.limit_memory(options.memory))

    def _connect(self, ready: Ready) -> Link:
        values = {os.fsdecode(key): os.fsdecode(value) for key, value in ready.settings.items()}
        connections.adopt(Configuration(values, self._root, {}))
        return Link(configuration().connection(self._options.connection), self._threads)

    async def _take_jobs(self, intake: Intake, look_again: Callable[[], Awaitable[None]]) -> None:
        if self._options.stop_when_empty and not self._results.specs:
            return self._shutdown.finish("it has no jobs to run")
        # Started in the wrong folder, a worker would put off every job and in the end fail it.
        await self._changed.until(lambda: self._results.specs)
        return self._shutdown.finish(await intake.run(look_again))

    async def _stop(self) -> None:
        if self._working:
            self._working.intake.close()
        self._pool.close()
        drained = self._begin(self._drain())
        overdue = self._begin(self._shutdown.overdue.wait())
        await asyncio.wait([drained, overdue], return_when=asyncio.FIRST_COMPLETED)
        self._pool.abandon()
        await asyncio.wait([drained], timeout=_LAST_DELIVERY)
        if self._working and (held := len(self._working.leases.jobs())):
            log.warning("The store was not told of %d jobs, so they will run again.", held)
        log.info(
            "Stopped after %s job%s.", f"{self._results.runs:,}", "s" * (self._results.runs != 1)
        )

    async def _drain(self) -> None:
        await self._changed.until(lambda: self._pool.finished)
        if self._working:
            link, intake, leases, heartbeat = self._working
            await self._changed.until(lambda: not (leases.any or intake.reserving))
            with suppress(TimeoutError):
                async with asyncio.timeout(1):
                    await heartbeat.leave()
                    await self._recorder.flush(link)
                    await self._threads.run(configuration().close)


def _import_likely_backend(options: Options) -> None:
    """While the first runner loads. Only it can tell the settings for sure, or what is wrong."""
    with suppress(QueueError, KeyError):
        backends.load(configuration().connection(options.connection).kind)
