"""Turns the opening and the records of a batch that has started into a batch's job."""

import time
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from queuekit.admin.migration import format1 as old
from queuekit.admin.migration import paging
from queuekit.admin.migration.layout import Layout, batch_job, first_queue
from queuekit.admin.migration.run import Run
from queuekit.contracts import BATCH_JOBS, Record, Result, Settlement
from queuekit.contracts.batching import chunks
from queuekit.contracts.queues import side_queue
from queuekit.contracts.workflow import BATCH, Link, Place, Span
from queuekit.ids import derived_id
from queuekit.lifecycle import batches, results
from queuekit.lifecycle.batch_state import (
    STARTED,
    Addition,
    MemberState,
    Part,
    Plan,
    State,
    Summary,
    added_signal,
)

GIVE_UP_AFTER = 3600.0
"""Seconds after which a missing opening counts as lost with its producer."""

MOST_ANNOUNCED = 25_000
"""A batch's state names up to so many steps of its members, which take about a megabyte."""

_UNFINISHED = (MemberState.PENDING, MemberState.FAILED)


class Incomplete(Exception):
    """The batch's opening, or that of a batch around it, has not arrived."""


class Cause(NamedTuple):
    """The job or record for which a batch is needed."""

    since: float
    queue: str = ""
    name: str = ""


class Converted(NamedTuple):
    link: Link | None
    """None if it is closed, or was never stored whole."""
    state: State | None = None
    is_closed: bool = False

    def has_counted(self, member: old.Member) -> bool:
        """Whether the member has ended for good."""
        if not self.state:
            return self.is_closed
        part = self.state.parts.get(member.part)
        return not part or self.state.members[part[0] + member.index] not in _UNFINISHED


class Batches:
    def __init__(self, run: Run) -> None:
        self._run, self._store = run, run.store
        self._known: dict[str, Converted | None] = {}
        self._announced: Counter[str] = Counter()
        self.may_give_up = False
        """Set once every place where an opening could be has been searched."""

    def look_again(self) -> None:
        self._known.clear()

    def get(self, id: str, cause: Cause) -> Converted:
        """The batch in format 2, which is stored first if need be. Raises `Incomplete`."""
        if len(self._known) > BATCH_JOBS:
            self.look_again()
        if id not in self._known:
            self._known[id] = self._find_or_convert(id, cause)
        if not self._known[id]:
            if not self.may_give_up or time.time() - cause.since < GIVE_UP_AFTER:
                raise Incomplete
            self._run.warn(
                f"The batch {id} was pruned, or never stored whole. Its members go on without it."
            )
            self._known[id] = Converted(None)
        return self._known[id] or Converted(None)

    def place(self, around: old.Place, cause: Cause) -> Place:
        """The same place, without its later steps."""
        if member := around.member:
            link = self.get(member.batch, cause).link
            return Place(batch=link, part=member.part, index=member.index)
        # Only the id of this link is ever used, because a callback signals nothing.
        link = Link(side_queue(cause.queue), around.about) if around.about else None
        return Place(callback_of=link)

    def announce(self, batch: Link, jobs: Sequence[Span]) -> None:
        """Tell a batch of its members' jobs whose ids it cannot work out, so it can cancel them."""
        room = MOST_ANNOUNCED - self._announced[batch.id]
        if len(jobs) > room:
            self._run.warn(
                f"The chains and batches in the batch {batch.id} have over {MOST_ANNOUNCED:,} "
                "steps left. They all run, but cancelling that batch stops only so many."
            )
        if jobs := jobs[:room]:
            self._announced[batch.id] += len(jobs)
            without_members = Part(derived_id(jobs), [], jobs, 0)
            self._store.signal([added_signal(batch, Addition(without_members, []))])

    def _find_or_convert(self, id: str, cause: Cause) -> Converted | None:
        run, store = self._run, self._store
        found = store.find([id])
        if jobs := [job for job in found if job.name == BATCH]:
            batch = batches.load(store, jobs).get(id)
            return Converted(Link(jobs[0].queue, id), batch.state if batch else None)
        record = store.read_records(old.COUNTS, [id]).get(id)
        counts = read_counts(run, id, record) if record else old.Counts()
        if counts.closed or results.read(store, id):
            return Converted(None, is_closed=True)
        plan = None
        if counts.size is not None:
            value = store.read_records(old.PLAN, [id]).get(id, Record(b"", 0)).value
            plan = run.decode(value, old.Plan, f"The plan of the batch {id}")
            plan = plan or old.Plan({}, old.Place())
        for job in (job for job in found if job.queue == old.OPENINGS and not plan):
            if opening := run.decode(job.payload, old.Opening, f"The opening of the batch {id}"):
                counts.size, counts.allow_failures = opening.size, opening.allow_failures
                plan = opening.plan
        return self._convert(id, counts, plan, cause) if plan else None

    def _convert(self, id: str, counts: old.Counts, plan: old.Plan, cause: Cause) -> Converted:
        queue = cause.queue or first_queue([*plan.callbacks.values(), *plan.place.rest])
        link, layout = Link(side_queue(queue), id), Layout()
        place = self.place(plan.place, cause._replace(queue=queue))
        members, state = self._state(id, counts)
        state.done += self._resume(id, plan, state.done)
        callbacks = {
            name: layout.branch(node, Place(callback_of=link))
            for name, node in plan.callbacks.items()
            if name not in state.done
        }
        if "succeeded" not in state.done and "cancelled" not in state.done:
            place = layout.before(plan.place.rest, place)
        paging.push(self._store, layout.jobs)
        paging.keep(self._store, link.queue, self._additions(id))
        if place.batch:
            self.announce(place.batch, [Span(id, 1), *place.later])
        names = [cause.name] if cause.name else []
        new = Plan(members, callbacks, counts.allow_failures, 0, names, cause.since)
        # It is ready, so that its first run starts whatever is due.
        job = replace(batch_job(link, new, place), attempts=STARTED)
        self._store.settle(Settlement(link.queue, jobs=[job], signals=[state.as_signal(link)]))
        self._run.count("open batch")
        return Converted(link, state)

    def _resume(self, id: str, plan: old.Plan, done: Sequence[str]) -> list[str]:
        """Store the rest of what a worker was starting when it died, and return the names."""
        nodes: dict[str, old.Node] = dict(plan.callbacks.items())
        if plan.place.rest:
            nodes["succeeded"] = old.Chain(list(plan.place.rest))
        started = self._run.have_started({k: node for k, node in nodes.items() if k not in done})
        for name in started:
            place = replace(plan.place, rest=()) if name == "succeeded" else old.Place(about=id)
            self._run.push_old(old.launch(nodes[name], place))
        return sorted(started)

    def _state(self, id: str, counts: old.Counts) -> tuple[Part, State]:
        sizes = {"": counts.size or 0} | {p: old.part_size(p) for p in self._added_parts(id)}
        parts = []
        state, pages = State(cancelled=counts.stopped, done=list(counts.sent)), {}
        for name, size in sizes.items():
            heads = [old.first_jobs(name or id, size)]
            parts.append(Part(name, heads, heads, size))
            for number, offset in enumerate(range(0, size, old.STATES_A_PAGE)):
                pages[f"{id}:{name}:{number}"] = len(state.members) + offset
            state.add_part(parts[-1], is_started=True)
        for keys in chunks(list(pages)):
            # Both formats give a member's state the same number.
            for key, page in self._store.read_records(old.MEMBER_STATES, keys).items():
                state.members[pages[key] : pages[key] + len(page.value)] = page.value
        for name, (start, part) in list(state.parts.items()):
            if not any(each in state.members[start : start + part.size] for each in _UNFINISHED):
                del state.parts[name]
        return parts[0], state

    def _added_parts(self, id: str) -> list[str]:
        return sorted({key for page in paging.records(self._store, old.PARTS + id) for key in page})

    def _additions(self, id: str) -> list[Result]:
        """The results by which `current_batch().add` knows what an earlier run has added."""
        signals = (f"added:{id[:8]}{part[:16]}" for part in self._added_parts(id))
        return [Result(derived_id(name), b"", batches.KEPT_FOR) for name in signals]


def read_counts(run: Run, id: str, record: Record) -> old.Counts:
    what = f"The count of the batch {id}"
    return run.decode(record.value, old.Counts, what, json=True) or old.Counts()


def summary_of(counts: old.Counts) -> Summary:
    """For a batch that is closed, which none is while it has a failed member."""
    ended = counts.succeeded, counts.failed, counts.cancelled
    is_cancelled = counts.stopped or counts.cancelled
    return Summary("cancelled" if is_cancelled else "succeeded", sum(ended), *ended)
