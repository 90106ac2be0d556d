"""Settles jobs, each after whatever follows from its end."""

import logging
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

import msgspec
from msgspec.structs import replace

from queuekit.contracts import Attempts, Backend, Outcome, Reserved, grouping
from queuekit.contracts.batching import batches
from queuekit.contracts.spec import read_headers
from queuekit.contracts.workflow import WORKFLOW_QUEUE, Opening, read_opening
from queuekit.errors import ConfigError, WriteRefused
from queuekit.lifecycle import cancelling, refusals
from queuekit.lifecycle.concluding import Ending, conclude
from queuekit.lifecycle.results import Fate, Result
from queuekit.worker.supervisor.link import Link
from queuekit.worker.supervisor.notifier import Notifier
from queuekit.worker.supervisor.settling.results import Results
from queuekit.worker.supervisor.settling.sequels import Sequels
from queuekit.worker.supervisor.settling.tray import Deliver, Tray

log = logging.getLogger("queuekit")


class Settler:
    """Jobs that dispatch a follow-up are settled apart from the rest, because that dispatch can
    block on a store that is full or down."""

    def __init__(
        self,
        link: Link,
        results: Results,
        still_held: Callable[[list[Reserved]], Awaitable[list[Reserved]]],
        expect: Callable[[str], None],
    ) -> None:
        self._link = link
        self._results = results
        self._still_held = still_held
        self._expect = expect
        self._sequels = Sequels(link.threads, results.specs)
        self._trays: dict[Tray, Deliver] = {
            results.with_sequels: self._dispatch_sequels,
            results.followed: self._follow_and_settle,
            results.plain: self.settle,
        }

    @property
    def backlog(self) -> int:
        return sum(tray.backlog for tray in self._trays)

    def jobs(self) -> list[Reserved]:
        return [job for tray in self._trays for job in tray.jobs()]

    def duties(self, changed: Notifier) -> list[Coroutine[Any, Any, None]]:
        return [tray.run(deliver, changed) for tray, deliver in self._trays.items()]

    async def flush(self) -> None:
        """In place of the duties. The first tray passes its jobs on to the second."""
        for tray, deliver in self._trays.items():
            while tray.backlog:
                await tray.send(deliver)

    async def settle(self, done: list[Reserved], outcomes: list[Outcome]) -> set[str]:
        # Every write checks its token, so a repeat after a lost reply changes nothing.
        stale = await self._persist(refusals.settle, self._link.backend, done, outcomes)
        for queue in {job.queue for job in done if job.group and grouping.limits_of(job.group)}:
            self._expect(queue)
        return stale  # type: ignore[no-any-return]

    async def _dispatch_sequels(self, done: list[Reserved], outcomes: list[Outcome]) -> None:
        outcomes = await self._fenced(outcomes)
        try:
            await self._sequels.dispatch(outcomes)
        except ConfigError as error:
            log.error("An on_failure job cannot be dispatched: %s", error)
        self._results.followed.add([], outcomes)

    async def _follow_and_settle(self, done: list[Reserved], outcomes: list[Outcome]) -> None:
        results, backend = self._results, self._link.backend
        ids = {job.id for job in done}
        dropped, results.dropped = results.dropped & ids, results.dropped - ids
        values = {id: results.values.pop(id) for id in results.values.keys() & ids}
        done, outcomes = await self._still_held(done), await self._fenced(outcomes)

        openings, damaged = _open([job for job in done if job.queue == WORKFLOW_QUEUE])
        done = [job for job in done if job.id not in damaged]
        endings = [
            self._ending(
                job, "cancelled" if job.id in dropped else "succeeded", *values.get(job.id, ())
            )
            for job in done
        ]
        for outcome in outcomes:
            if outcome.action == "fail" and outcome.attempts:
                endings.append(self._ending(outcome.job, "failed", b"", outcome.attempts.error))
        endings = [ending for ending in endings if ending.headers.followed]
        if errors := await self._persist(_conclude_what_can_be, backend, endings, openings):
            damaged |= {job.id: _corrupt(job, errors[job.id]) for job in done if job.id in errors}
            done = [job for job in done if job.id not in damaged]

        moved, outcomes = await self._place(outcomes)
        stale = await self.settle(done + moved, [*outcomes, *damaged.values()])
        for queue in {ending.result.queue for ending in endings if ending.headers.rest}:
            self._expect(queue)
        # Whoever holds the job now must still hear that it is cancelled.
        if lifted := (dropped & results.cancellations.ids & {job.id for job in done}) - stale:
            await self._persist(backend.write_records, cancelling.lift(list(lifted)))

    def _ending(self, job: Reserved, fate: Fate, value: bytes = b"", error: str = "") -> Ending:
        headers, spec = read_headers(job.headers), self._results.specs.get(job.name)
        if spec and spec.keep_result != headers.keep and spec.keep_result:
            headers = replace(headers, keep=spec.keep_result)
        if fate == "succeeded" and not (value or error):
            error = "its worker's code has no keep_result"
        return Ending(job.id, headers, Result(job.name, job.queue, fate, value, error))

    async def _place(self, outcomes: list[Outcome]) -> tuple[list[Reserved], list[Outcome]]:
        """Jobs that came without their key or group keep their priority, and those that came to
        the wrong queue go to their own. Returns the latter, and the outcomes of all others."""
        successors = {each.job.id: each.successor for each in outcomes if each.successor}
        if not successors:
            return [], outcomes
        for found in await self._persist(self._link.backend.find, list(successors)):
            if not grouping.is_ordered(successors[found.id].group):
                successors[found.id].priority = found.priority
        leaving = [o for o in outcomes if o.successor and o.successor.queue != o.job.queue]
        refused: dict[str, WriteRefused] = {}
        for batch in batches([successors[each.job.id] for each in leaving]):
            found = await self._persist(refusals.isolate, self._link.backend.push_next, batch)
            refused |= {job.id: error for job, error in found}
        gone = {each.job.id for each in leaving}
        staying = [each for each in outcomes if each.job.id not in gone]
        staying += [
            refusals.failure(o.job, refused[o.job.id]) for o in leaving if o.job.id in refused
        ]
        return [each.job for each in leaving if each.job.id not in refused], staying

    async def _fenced(self, outcomes: list[Outcome]) -> list[Outcome]:
        """Those whose leases the store confirms."""
        if not outcomes:
            return []
        stale = await self.settle([], [Outcome(outcome.job, "keep") for outcome in outcomes])
        return [outcome for outcome in outcomes if outcome.job.id not in stale]

    def _persist(self, function: Callable[..., Any], *args: Any) -> Awaitable[Any]:
        return self._link.persist(function, *args, urgent=True)


def _open(jobs: list[Reserved]) -> tuple[list[Opening], dict[str, Outcome]]:
    openings, damaged = [], {}
    for job in jobs:
        try:
            openings.append(read_opening(job.payload))
        except msgspec.DecodeError as error:
            damaged[job.id] = _corrupt(job, error)
    return openings, damaged


def _conclude_what_can_be(
    store: Backend, endings: list[Ending], openings: list[Opening]
) -> dict[str, Exception]:
    """A record that cannot be read or written must hold up only the jobs of its own batch."""
    try:
        conclude(store, endings, openings)
    except (msgspec.DecodeError, WriteRefused) as error:
        if len(endings) + len(openings) == 1:
            return {endings[0].id if endings else openings[0].part: error}
        parts: list[tuple[Any, Any]] = [
            *(([], [each]) for each in openings),
            *(([each], []) for each in endings),
        ]
        return {id: e for part in parts for id, e in _conclude_what_can_be(store, *part).items()}
    return {}


def _corrupt(job: Reserved, error: Exception) -> Outcome:
    if isinstance(error, WriteRefused):
        return refusals.failure(job, error)
    log.error("The batch of %s is corrupt, and its callbacks will not run: %s", job.id, error)
    return Outcome(job, "fail", Attempts(error=f"Corrupt batch: {error}"))
