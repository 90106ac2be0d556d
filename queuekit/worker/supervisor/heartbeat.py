"""Tells the store that this worker lives, and takes back the jobs of a dead one with its `--id`."""

import asyncio
import logging
import os
import socket
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from time import monotonic

import msgspec
from msgspec.structs import replace

from queuekit.contracts.presence import WORKER, Activity, Presence, read_presences
from queuekit.errors import QueueError
from queuekit.worker.options import Options
from queuekit.worker.supervisor.link import Link
from queuekit.worker.supervisor.pool import Pool

log = logging.getLogger("queuekit")

_BEAT, _NAMED_BEAT, _NAMED_BUSY_BEAT = 5.0, 1.2, 0.4
_SILENCE = 1.6
"""Seconds without a heartbeat after which a namesake on another machine counts as dead."""


class Heartbeat:
    def __init__(
        self, options: Options, link: Link, pool: Pool, prefix: str, jobs: list[str]
    ) -> None:
        host, self._named = socket.gethostname(), options.id is not None
        self.presence = Presence(
            options.id or f"{host}:{os.getpid()}",
            *(host, os.getpid(), time.time(), options.processes, options.concurrency),
            list(options.queues),
            jobs,
            beat=_NAMED_BEAT if self._named else _BEAT,
            machine=_machine(host),
        )
        self._link = link
        self._pool = pool
        self._prefix = prefix

    async def arrive(self) -> None:
        """The first contact with the store, so this is where a wrong set-up shows."""
        await self._link.persist(self._write, self._now(), picky=True)

    async def run(self) -> None:
        while True:
            due = monotonic() + self.presence.beat
            while monotonic() < due:
                await asyncio.sleep(_NAMED_BUSY_BEAT if self._named else _BEAT)
                if self._pool.load:
                    break
            await self._link.persist(self._write, self._now(), urgent=bool(self._pool.load))

    async def leave(self) -> None:
        with suppress(QueueError):
            await self._link.call(self._link.backend.write_record, WORKER, self._prefix, b"", 0)

    async def succeed_namesakes(self) -> None:
        """Watch workers with this id for a moment, and take back the jobs of the dead ones."""
        link, began = self._link, monotonic()
        while self._named:
            undecided = False
            for prefix, (other, age) in (await link.persist(read_presences, link.backend)).items():
                if prefix == self._prefix or other.id != self.presence.id:
                    continue
                here = other.machine == self.presence.machine
                if not _is_running(other) if here else age >= _SILENCE:
                    await link.persist(partial(self._take_back, prefix))
                elif here or age < monotonic() - began:
                    log.warning("Another worker with the id %s is running.", other.id)
                    return
                else:
                    undecided = True
            if not undecided:
                return
            await asyncio.sleep(0.1)

    def _take_back(self, prefix: str) -> None:
        backend = self._link.backend
        survey = backend.survey()
        queues = survey.waits.keys() | survey.paused
        if count := sum(backend.reclaim(queue, prefix, crashed=True) for queue in queues):
            log.warning("Took back %d jobs that the last worker with this id held.", count)
        backend.write_record(WORKER, prefix, b"", 0)

    def _now(self) -> Presence:
        now = monotonic()
        started = [each for runner in self._pool.runners for each in runner.holding.started()]
        started.sort(key=lambda each: each.since)
        running = [Activity(job.id, job.name, job.queue, now - at) for job, at in started[:50]]
        return replace(self.presence, running=running)

    def _write(self, presence: Presence) -> None:
        lifetime = self._link.connection.lease + 3 * _BEAT
        value = msgspec.json.encode(presence)
        self._link.backend.write_record(WORKER, self._prefix, value, lifetime)


def _machine(host: str) -> str:
    with suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot} {os.readlink('/proc/self/ns/pid')}"
    return host


def _is_running(worker: Presence) -> bool:
    import psutil

    try:
        process = psutil.Process(worker.pid)
        same = worker.pid != os.getpid() and process.create_time() <= worker.started_at + 2
        return same and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
    except psutil.AccessDenied:
        return True
