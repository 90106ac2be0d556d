"""Rewrites the stored jobs that have headers of format 1, and takes the openings of batches in."""

import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import msgspec
from msgspec.structs import replace

from queuekit.admin.migration import format1 as old
from queuekit.admin.migration import paging
from queuekit.admin.migration.batches import Batches, Cause, Incomplete
from queuekit.admin.migration.layout import Layout, new_headers
from queuekit.admin.migration.run import Run
from queuekit.contracts import Attempts, Counts, Envelope, Result, Settlement, StoredJob, grouping
from queuekit.contracts.batching import by_queue, sized
from queuekit.contracts.queues import is_internal
from queuekit.contracts.retry import read_notes
from queuekit.contracts.workflow import Link, Place, Span
from queuekit.execution.headers import OTHER_RELEASE
from queuekit.lifecycle.batch_state import MemberEnd, MemberState, ends_signal
from queuekit.lifecycle.once import push_id

_REMEMBERED = 3600.0
"""Seconds for which a job that is pushed a second time, as a tick can be, is known as a repeat."""
_CLOCK_SKEW = 60.0


class _Rewrite(msgspec.Struct):
    job: StoredJob
    new: Envelope | None = None
    """None deletes the job."""
    is_remembered: bool = False

    @property
    def queue(self) -> str:
        return self.job.queue

    @property
    def size(self) -> int:
        return len(self.new.payload) + len(self.new.headers) if self.new else 0


def is_old(job: StoredJob | Envelope) -> bool:
    if is_internal(job.queue):
        return job.queue == old.OPENINGS
    return old.read_headers(job.headers) is not None


class Jobs:
    def __init__(self, run: Run, batches: Batches, counts: Mapping[str, Counts]) -> None:
        self._run, self._batches = run, batches
        self._fronts = {
            queue: time.time() - (each.oldest_ready_seconds or 0) - _CLOCK_SKEW
            for queue, each in counts.items()
        }
        """For each queue, a time before that of all its ready jobs."""

    def convert(self, page: Sequence[StoredJob]) -> int:
        """Returns how many were in format 1. Those that must wait stay among the pending ones."""
        jobs = list({(job.queue, job.id): job for job in page if is_old(job)}.values())
        self._run.pending.update(job.id for job in jobs)
        # A new worker that holds such a job is about to put it off.
        idle = [job for job in jobs if job.state != "running"]
        rewrites = self._plan([job for job in idle if job.queue != old.OPENINGS])
        rewrites += [_Rewrite(job) for job in idle if job.queue == old.OPENINGS and self._open(job)]
        written = self._write_all(rewrites)
        self._run.pending.difference_update(each.job.id for each in written)
        self._run.count("job", sum(each.new is not None for each in written))
        return len(jobs)

    def set_attempts(self, changes: Iterable[tuple[StoredJob, Attempts]]) -> None:
        self._write_all(
            _Rewrite(job, replace(self._as_it_is(job), attempts=attempts))
            for job, attempts in changes
        )

    def _open(self, job: StoredJob) -> bool:
        try:
            self._batches.get(job.id, Cause(job.at))
        except Incomplete:
            return False
        paging.delete_kind(self._run.store, old.PARTS + job.id)
        return True

    def _plan(self, jobs: list[StoredJob]) -> list[_Rewrite]:
        """Store all that these jobs lead to. None of it starts until they have been rewritten."""
        run, layout, rewrites = self._run, Layout(), []
        headers = {job.id: old.read_headers(job.headers) or old.Headers() for job in jobs}
        rests = {job.id: self._rest(job, headers[job.id]) for job in jobs}
        repeats = run.have_run([id for id, each in headers.items() if each.once])
        succeeded = run.have_started({id: rest[0] for id, rest in rests.items() if rest})
        unknown: dict[Link, list[Span]] = defaultdict(list)
        failures: dict[Link, list[MemberEnd]] = defaultdict(list)
        for job in jobs:
            own, rest, member = headers[job.id], rests[job.id], headers[job.id].member
            around = old.Place((), member, own.within, own.about)
            cause = Cause(_ready_since(job), job.queue, job.name)
            try:
                batch = self._batches.get(member.batch, cause) if member else None
            except Incomplete:
                continue
            if job.id in repeats or (batch and member and batch.has_counted(member)):
                rewrites.append(_Rewrite(job))
                continue
            if rest and job.id in succeeded:
                run.push_old(old.launch(old.Chain(rest), around))
                rewrites.append(_Rewrite(job))
                continue
            place = layout.before(rest or (), self._batches.place(around, cause))
            new = self._envelope(job, place, is_corrupt=rest is None)
            is_stopped = bool(batch and batch.state and batch.state.cancelled)
            if not new.failed and (is_stopped or run.is_cancelled([job.id, *around.batches])):
                new.cancelled = True
            elif member and place.batch:
                first = old.first_jobs(member.part or member.batch, 1).id(member.index)
                unknown[place.batch] += [Span(job.id, 1)] * (job.id != first) + list(place.later)
                if new.failed:
                    ended = MemberEnd(member.part, member.index, MemberState.FAILED)
                    failures[place.batch].append(ended)
            rewrites.append(_Rewrite(job, new, own.once))
        paging.push(run.store, layout.jobs)
        for link, spans in unknown.items():
            self._batches.announce(link, spans)
        for link, ends in failures.items():
            run.store.signal([ends_signal(link, ends)])
        return rewrites

    def _rest(self, job: StoredJob, headers: old.Headers) -> list[old.Node] | None:
        try:
            return old.read_rest(headers.rest)
        except old.DAMAGE as error:
            self._run.warn(f"The steps after {job.id} are corrupt, so it has failed: {error}")
            return None

    def _envelope(self, job: StoredJob, place: Place, *, is_corrupt: bool) -> Envelope:
        new = self._as_it_is(job)
        new.headers = new_headers(job.headers, None if place == Place() else place)
        if job.attempts and job.attempts.error.startswith(OTHER_RELEASE):
            new.failed, new.at = False, min(new.at or job.at, _ready_since(job))
            new.attempts = _without_deferrals(job.attempts)
        if is_corrupt:
            error = "Corrupt workflow: the steps after this one are lost"
            new.failed, new.attempts = True, replace(new.attempts or Attempts(), error=error)
        return new

    def _as_it_is(self, job: StoredJob) -> Envelope:
        new = Envelope(job.id, job.queue, job.name, job.payload, job.headers, job.priority)
        new.at, new.attempts, new.key, new.group = job.at, job.attempts, job.key, job.group
        new.failed, new.cancelled = job.state == "failed", job.cancelled
        if job.attempts and not new.failed and grouping.is_ordered(job.group):
            # A push cannot give it both its delay and its place, and its group's order comes first.
            new.at = min(job.at, self._fronts.get(job.queue, job.at))
        return new

    def _write_all(self, rewrites: Iterable[_Rewrite]) -> list[_Rewrite]:
        return [
            written
            for queue, own in by_queue(rewrites).items()
            for some in sized(own, [each.size for each in own])
            for written in self._write(queue, some)
        ]

    def _write(self, queue: str, rewrites: Sequence[_Rewrite]) -> Sequence[_Rewrite]:
        """One write replaces each job. Those that a worker has reserved meanwhile are left out."""
        while rewrites:
            ids = [each.job.id for each in rewrites]
            jobs = [each.new for each in rewrites if each.new]
            remembered = (each.job.id for each in rewrites if each.is_remembered)
            markers = [Result(push_id(id), b"", _REMEMBERED) for id in remembered]
            settlement = Settlement(queue, removed=ids, jobs=jobs, results=markers)
            if not (stale := self._run.store.settle(settlement).stale):
                break
            rewrites = [each for each in rewrites if each.job.id not in stale]
        return rewrites


def _ready_since(job: StoredJob) -> float:
    """Putting a job off changes its own time."""
    return read_notes(job.attempts).deferred_since or min(job.at, time.time())


def _without_deferrals(attempts: Attempts) -> Attempts | None:
    if not (attempts.count or attempts.crashes):
        return None
    notes = replace(read_notes(attempts), deferrals=0, deferred_since=0)
    return replace(attempts, error="", notes=msgspec.json.encode(notes).decode())
