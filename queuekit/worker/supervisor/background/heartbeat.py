"""Tells the store that this worker lives, and takes back the jobs of a dead one with its `--id`."""

import asyncio
import logging
import math
import os
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from time import monotonic

import msgspec
from msgspec.structs import replace

from queuekit.contracts import FORMAT
from queuekit.errors import QueueError
from queuekit.liveness.heartbeats import WORKER, Activity, Presence, read_presences
from queuekit.liveness.status_files import is_running, this_machine
from queuekit.settings.connections import configuration
from queuekit.worker.options import Options
from queuekit.worker.supervisor.due_queues import DueQueues
from queuekit.worker.supervisor.runners.pool import Pool
from queuekit.worker.supervisor.store_client import StoreClient

log = logging.getLogger("queuekit")

_INTERVAL, _INTERVAL_WITH_ID, _BUSY_INTERVAL_WITH_ID = 5.0, 1.2, 0.4
"""Seconds between heartbeats.

A worker with an `--id` writes them more often, above all while it holds jobs, so that the next
worker with that id can soon tell that it has died.
"""
_DEAD_AFTER = 1.6
"""Seconds without a heartbeat after which a worker on another machine counts as dead."""
_LEAST_WATCHED = 0.7
"""Seconds for which this worker must itself have watched the other stay silent."""


def worker_id(options: Options) -> str:
    return options.worker_id(os.getpid())


class Heartbeat:
    def __init__(
        self,
        options: Options,
        client: StoreClient,
        pool: Pool,
        due_queues: DueQueues,
        prefix: str,
        jobs: list[str],
        schedules: Callable[[], dict[str, str]],
    ) -> None:
        host, self._has_id = socket.gethostname(), options.id is not None
        self.presence = Presence(
            worker_id(options),
            *(host, os.getpid(), time.time(), options.processes, options.concurrency),
            list(options.queues),
            jobs,
            beat=_INTERVAL_WITH_ID if self._has_id else _INTERVAL,
            machine=this_machine(),
            root=str(configuration().root),
            format=FORMAT,
        )
        self._client = client
        self._pool = pool
        self._due_queues = due_queues
        self._prefix = prefix
        self._schedules = schedules
        self._writing_since = math.inf
        self._writing = threading.Lock()
        self._is_unregistered = False

    @property
    def answered_at(self) -> float:
        """When the store last answered.

        A heartbeat that it has not yet accepted holds this time back, because a store that only
        answers reads is of no use to a worker.
        """
        return min(self._client.answered_at, self._writing_since)

    async def register(self) -> None:
        """Write the first heartbeat.

        This is the first use of the store, so a mistake in the settings is raised here.
        """
        await self._client.call_with_retries(
            self._write, self._current_presence(), raise_config_errors=True
        )

    async def write_now(self) -> None:
        await self._client.call_with_retries(self._write, self._current_presence())

    async def run(self) -> None:
        while True:
            due = monotonic() + self.presence.beat
            while monotonic() < due:
                await asyncio.sleep(_BUSY_INTERVAL_WITH_ID if self._has_id else _INTERVAL)
                if self._pool.load:
                    break
            self._writing_since = monotonic()
            # If this heartbeat is late, another worker with the same id may take these jobs.
            urgent = self._has_id and bool(self._pool.load)
            await self._client.call_with_retries(
                self._write, self._current_presence(), urgent=urgent
            )
            self._writing_since = math.inf

    async def unregister(self) -> None:
        """Delete this worker's heartbeat record."""
        with suppress(QueueError):
            await self._client.call(self._delete)

    async def recover_predecessors_jobs(self) -> None:
        """Watch other workers with this id briefly, and take back the jobs of the dead ones."""
        client, began, decided = self._client, math.inf, {self._prefix}
        while self._has_id:
            found = await client.call_with_retries(read_presences, client.backend)
            began = min(began, monotonic())
            watched = monotonic() - max(began, client.failed_at)
            # An outage also stops the heartbeats of live workers, which may notice its end later
            # than this one. So they get more time after an outage.
            must_watch = (
                _LEAST_WATCHED if client.failed_at == -math.inf else client.connection.lease / 2
            )
            for prefix, (other, age) in found.items():
                if prefix in decided:
                    continue
                if other.id == self.presence.id:
                    alive = is_running(other)
                    if alive or (alive is None and age < watched):
                        log.warning("Another worker with the id %s is running.", other.id)
                    elif alive is False or (age >= _DEAD_AFTER and watched >= must_watch):
                        await client.call_with_retries(partial(self._take_back, prefix))
                    else:
                        continue
                decided.add(prefix)
            if decided >= found.keys():
                return
            await asyncio.sleep(0.05)

    def _take_back(self, prefix: str) -> None:
        backend = self._client.backend
        survey = backend.survey()
        queues = survey.waits.keys() | survey.paused
        if count := sum(backend.reclaim(queue, prefix, crashed=True) for queue in queues):
            log.warning("Took back %d jobs that the last worker with this id held.", count)
        backend.write_record(WORKER, prefix, b"", 0)

    def _current_presence(self) -> Presence:
        """Describe what this worker is doing at the moment."""
        now = monotonic()
        started = [each for runner in self._pool.runners for each in runner.sent.started()]
        started.sort(key=lambda each: each.since)
        running = [Activity(job.id, job.name, job.queue, now - at) for job, at in started[:50]]
        loaded = [runner.ready for runner in self._pool.runners if runner.serving and runner.ready]
        return replace(
            self.presence,
            processes=len(loaded) or self.presence.processes,
            running=running,
            jobs=sorted(loaded[-1].specs) if loaded else self.presence.jobs,
            schedules=self._schedules(),
            left=sorted(self._due_queues.left),
            unserved=max(round(now - self._pool.served_at(), 1), 0.0),
        )

    def _write(self, presence: Presence) -> None:
        lifetime = self._client.connection.lease + 3 * _INTERVAL
        value = msgspec.json.encode(presence)
        with self._writing:
            if not self._is_unregistered:
                self._client.backend.write_record(WORKER, self._prefix, value, lifetime)

    def _delete(self) -> None:
        """A heartbeat that is due at this moment must not bring the record back."""
        with self._writing:
            self._is_unregistered = True
            self._client.backend.write_record(WORKER, self._prefix, b"", 0)
