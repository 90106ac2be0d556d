"""Tells the store that this worker lives, and takes back the jobs of a dead one with its `--id`."""

import asyncio
import logging
import math
import os
import socket
import time
from contextlib import suppress
from functools import partial
from time import monotonic

import msgspec
from msgspec.structs import replace

from queuekit.contracts import FORMAT
from queuekit.contracts.presence import WORKER, Activity, Presence, read_presences
from queuekit.contracts.status import is_running, this_machine
from queuekit.errors import QueueError
from queuekit.settings.connections import configuration
from queuekit.worker.options import Options
from queuekit.worker.supervisor.link import Link
from queuekit.worker.supervisor.runners.pool import Pool

log = logging.getLogger("queuekit")

_BEAT, _NAMED_BEAT, _NAMED_BUSY_BEAT = 5.0, 1.2, 0.4
_SILENCE = 1.6
"""Seconds without a heartbeat after which a predecessor on another machine counts as dead."""
_WATCH = 0.7
"""So much of that silence must pass while this worker can see that the store answers."""


def worker_id(options: Options) -> str:
    return options.worker_id(os.getpid())


class Heartbeat:
    def __init__(
        self, options: Options, link: Link, pool: Pool, prefix: str, jobs: list[str]
    ) -> None:
        host, self._named = socket.gethostname(), options.id is not None
        self.presence = Presence(
            worker_id(options),
            *(host, os.getpid(), time.time(), options.processes, options.concurrency),
            list(options.queues),
            jobs,
            beat=_NAMED_BEAT if self._named else _BEAT,
            machine=this_machine(),
            root=str(configuration().root),
            format=FORMAT,
        )
        self._link = link
        self._pool = pool
        self._prefix = prefix
        self._writing_since = math.inf

    @property
    def answered_at(self) -> float:
        """A store that answers reads, and takes no heartbeat, is of no use either."""
        return min(self._link.answered_at, self._writing_since)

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
            self._writing_since = monotonic()
            urgent = self._named and bool(self._pool.load)  # or a predecessor may take its jobs
            await self._link.persist(self._write, self._now(), urgent=urgent)
            self._writing_since = math.inf

    async def leave(self) -> None:
        with suppress(QueueError):
            await self._link.call(self._link.backend.write_record, WORKER, self._prefix, b"", 0)

    async def succeed_predecessors(self) -> None:
        """Watch workers with this id for a moment, and take back the jobs of the dead ones."""
        link, began, decided = self._link, math.inf, {self._prefix}
        while self._named:
            found = await link.persist(read_presences, link.backend)
            began = min(began, monotonic())
            watched = monotonic() - max(began, link.failed_at)
            # An outage silences the living too, and they may be slower to notice its end.
            patience = _WATCH if link.failed_at == -math.inf else link.connection.lease / 2
            for prefix, (other, age) in found.items():
                if prefix in decided:
                    continue
                if other.id == self.presence.id:
                    alive = is_running(other)
                    if alive or (alive is None and age < watched):
                        log.warning("Another worker with the id %s is running.", other.id)
                    elif alive is False or (age >= _SILENCE and watched >= patience):
                        await link.persist(partial(self._take_back, prefix))
                    else:
                        continue
                decided.add(prefix)
            if decided >= found.keys():
                return
            await asyncio.sleep(0.05)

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
        loaded = [runner.ready for runner in self._pool.runners if runner.serving and runner.ready]
        return replace(
            self.presence,
            processes=len(loaded) or self.presence.processes,
            running=running,
            jobs=sorted(loaded[-1].specs) if loaded else self.presence.jobs,
            unserved=max(round(now - self._pool.served_at(), 1), 0.0),
        )

    def _write(self, presence: Presence) -> None:
        lifetime = self._link.connection.lease + 3 * _BEAT
        value = msgspec.json.encode(presence)
        self._link.backend.write_record(WORKER, self._prefix, value, lifetime)
