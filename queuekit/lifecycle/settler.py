"""Ends jobs. One write for each queue deletes them and stores all that follows from them."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from operator import attrgetter
from typing import cast

from msgspec import Struct

from queuekit.contracts import Attempts, Backend, Outcome, Reserved, StoredJob
from queuekit.contracts.retry import read_notes
from queuekit.contracts.spec import Headers, JobSpec, read_headers
from queuekit.errors import WriteRefused
from queuekit.history.finished import Finished, Packer
from queuekit.jobs.handler import handlers
from queuekit.lifecycle import debouncing, details, notices, previous, refusals, requeuing, results
from queuekit.lifecycle.changes import Changes
from queuekit.lifecycle.durable import saved, waiting
from queuekit.lifecycle.ends import Ends
from queuekit.lifecycle.failure_jobs import failure_job
from queuekit.lifecycle.follow_ups import SAME_STORE, FollowUp
from queuekit.lifecycle.results import EndState, Kept, Value
from queuekit.settings.connections import configuration

log = logging.getLogger("queuekit")

_NOT_KEPT = Value(b"", "its worker's code has no keep_result")
_headers, _id, _key = map(attrgetter, ("headers", "id", "key"))


class Settled(Struct):
    stale: set[str] = set()
    """The ids of the jobs that were no longer the caller's to end."""
    cancelled: list[Reserved] = []
    """The jobs that the store showed to be cancelled, and that were ended as cancelled instead."""
    written: list[Changes] = []


class Settler:
    """Writes the ends of jobs to a store.

    It keeps no state, so threads can share one. Each call can be repeated after an error.
    """

    def __init__(
        self,
        store: Backend,
        pack: Packer | None = None,
        specs: Mapping[str, JobSpec] | None = None,
        worker: str = "",
    ) -> None:
        """Without `specs`, it uses those of the jobs that this process has imported."""
        self.store = store
        self.pack = pack or _packer_of(store)
        self._specs = specs
        self._worker = worker

    def settle(self, ends: Ends) -> Settled:
        """Write these ends, in as many settlements as they need.

        A `Reserved` is ended only if its token is good, and a `StoredJob` only if it is not
        running.
        """
        settled = Settled()
        for queue, part in ends.writes():
            self._write(queue, part, settled)
        return settled

    def _write(self, queue: str, ends: Ends, settled: Settled) -> None:
        if ends and (twice := _held_twice(ends)):
            return self._write_halves(queue, ends, settled, twice)
        while ends:
            changes = self._changes(queue, ends)
            try:
                conflicts = changes.write(self.store, self.pack)
            except WriteRefused as error:
                if len(ends) > 1:
                    return self._write_halves(queue, ends, settled, len(ends) // 2)
                return self._write_plainer(queue, ends, error, settled)
            if not conflicts:
                return settled.written.append(changes)
            settled.stale |= conflicts.stale
            cancelled = ends.only(conflicts.cancelled).as_cancelled()
            settled.cancelled += cast(list[Reserved], cancelled.jobs())
            ends = ends.without(conflicts.stale | conflicts.cancelled)
            ends.extend(cancelled)
        return None

    def _write_halves(self, queue: str, ends: Ends, settled: Settled, count: int) -> None:
        rest = Ends(list(ends.finished), list(ends.outcomes), dict(ends.values))
        self._write(queue, rest.take(count), settled)
        self._write(queue, rest, settled)

    def _write_plainer(self, queue: str, one: Ends, error: WriteRefused, settled: Settled) -> None:
        """Settle a job whose write was refused, by trying simpler forms of that write in turn.

        If the store takes none of them, the job is reported as stale, and its lease runs out.
        """
        (job,) = one.jobs()
        refused = self._changes(queue, one)
        has_details = refused.results != list(map(results.without_details, refused.results))
        for changes in chain([refused] * has_details, self._plainer(queue, one, error)):
            changes.results = list(map(results.without_details, changes.results))
            try:
                if changes.write(self.store, self.pack):
                    break
                return settled.written.append(changes)
            except WriteRefused:
                continue
        log.error("%s %s cannot be settled, so its lease will end. %s", job.name, job.id, error)
        return settled.stale.add(job.id)

    def _plainer(self, queue: str, one: Ends, error: WriteRefused) -> Iterator[Changes]:
        (job,) = one.jobs()
        if job.id in one.values:
            log.warning("The result of %s cannot be kept. %s", job.id, error)
            yield self._changes(
                queue, Ends(one.finished, [], {job.id: refusals.without_value(error)})
            )
        for outcome in one.outcomes:
            forms = [Ends([], [form]) for form in refusals.plainer(outcome, error)]
            yield from (self._changes(queue, form) for form in forms)
            for form in forms:
                changes = self._changes(queue, form)
                for jobs in changes.jobs.values():
                    jobs[:] = [refusals.record_of(each, error) for each in jobs]
                yield changes

    def _changes(self, queue: str, ends: Ends) -> Changes:
        changes = Changes(queue)
        changes.finished = ends.finished
        for finished in ends.finished:
            self._finish(changes, finished, ends.values)
        ran = [each.job for each in ends.outcomes if each.action in ("release", "fail")]
        if any(map(_key, changes.done)) or any(map(_key, ran)):
            changes.last_runs = debouncing.last_runs([*changes.done, *ran])
        outcomes = [
            debouncing.retaking_key(each) if each.job.key else each for each in ends.outcomes
        ]
        outcomes = [waiting.keeping_order(each, changes.follow_ups) for each in outcomes]
        sent, changes.outcomes = requeuing.place_successors(self.store, outcomes, self._is_ordered)
        changes.done += sent
        for outcome in changes.outcomes:
            if outcome.action == "fail":
                self._fail(changes, outcome)
        return changes

    def _finish(self, changes: Changes, finished: Finished, values: Mapping[str, Value]) -> None:
        jobs, state = finished.jobs, finished.state
        if isinstance(jobs[0], Reserved):
            changes.done += cast(Sequence[Reserved], jobs)
        else:
            changes.removed += map(_id, jobs)
        if state == "succeeded" and not (values or any(map(_headers, jobs))):
            return
        if state == "cancelled":
            progress = saved.progress_of(self.store, jobs).values()
            if called := [span for each in progress for span in each.open_calls()]:
                changes.follow_ups.append(FollowUp(cancel=called))
        for at, job in enumerate(jobs):
            headers, value = read_headers(job.headers), values.get(job.id)
            if headers.keep or value or state != "succeeded":
                kept = (value or _NOT_KEPT) if state == "succeeded" else Value(b"")
                run = (finished.started[at], finished.seconds[at]) if finished.started else None
                self.keep(changes, job, headers, state, kept, returned=run)
            if headers.place:
                changes.follow(headers.place, state, value or previous.NONE)
            if headers.task_id and state in ("cancelled", "expired") and not finished.started:
                self._give_notice(changes, job, state, job.attempts)

    def _fail(self, changes: Changes, outcome: Outcome) -> None:
        job, error = outcome.job, outcome.attempts.error if outcome.attempts else ""
        headers, spec = read_headers(job.headers), self._spec(job.name)
        self.keep(changes, job, headers, "failed", Value(b"", error), attempts=outcome.attempts)
        if headers.place:
            changes.follow(headers.place, "failed", Value(b"", error))
        if headers.task_id:
            self._give_notice(changes, job, "failed", outcome.attempts)
        if spec and (declared := spec.on_failure):
            destination = declared.target.connection, declared.target.queue
            changes.jobs[destination].append(failure_job(declared, job, error))

    def _give_notice(
        self,
        changes: Changes,
        job: Reserved | StoredJob,
        state: notices.State,
        attempts: Attempts | None,
    ) -> None:
        if not read_notes(attempts).is_reported:
            notice = notices.as_job(self._whole(job), state, attempts)
            changes.jobs[SAME_STORE, job.queue].append(notice)

    def keep(
        self,
        changes: Changes,
        job: Reserved | StoredJob,
        headers: Headers,
        state: EndState,
        value: Value,
        *,
        attempts: Attempts | None = None,
        returned: tuple[float, float] | None = None,
    ) -> None:
        """Add the job's result, if it keeps one.

        `attempts` replace the job's own. `returned` is the start and length of a run that returned.
        """
        spec = self._spec(job.name)
        if seconds := (spec and spec.keep_result) or headers.keep:
            kept = Kept(job.name, job.queue, state, value)
            if details.are_kept(headers, spec):
                run = (*returned, self._worker) if returned else None
                kept.details = details.at_the_end(self._whole(job), attempts or job.attempts, run)
            changes.results.append(kept.as_result(job.id, seconds))

    def _whole(self, job: Reserved | StoredJob) -> Reserved | StoredJob:
        """Return the job with its payload. One that is cancelled while idle may come without it."""
        found = [] if job.payload else self.store.find([job.id])
        return next((each for each in found if each.queue == job.queue), job)

    def _is_ordered(self, name: str) -> bool:
        return (spec := self._spec(name)) is not None and spec.is_ordered

    def _spec(self, name: str) -> JobSpec | None:
        if self._specs is not None:
            return self._specs.get(name)
        return handlers[name].spec if name in handlers else None


def _held_twice(ends: Ends) -> int:
    """Where to split these so that no write names a job twice, or 0 if there is no need.

    A worker holds a job twice if it has lost the first lease without knowing.
    """
    jobs = ends.jobs()
    return 0 if len(set(map(_id, jobs))) == len(jobs) else len(jobs) // 2


def _packer_of(store: Backend) -> Packer:
    from queuekit.history.packing import packer

    return packer(configuration().connection_of(store))
