"""What has become of some jobs, on its way to the store."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain
from operator import attrgetter

from msgspec import Struct
from msgspec.structs import replace

from queuekit.contracts import BATCH_BYTES, BATCH_JOBS, Outcome, Reserved, StoredJob
from queuekit.history.finished import Finished
from queuekit.lifecycle import details
from queuekit.lifecycle.debouncing import is_debounced
from queuekit.lifecycle.results import Value

_queue, _headers = attrgetter("queue"), attrgetter("headers")


class Ends(Struct):
    """Jobs to settle: those to delete, and those that have an outcome.

    Finished jobs are kept in columns, so that a thousand plain ones cost no work each.
    """

    finished: list[Finished] = []
    """A `Finished` here may still hold jobs of several queues."""
    outcomes: list[Outcome] = []
    values: dict[str, Value] = {}
    """By id, what finished jobs have returned, if anything needs it."""

    def __len__(self) -> int:
        return sum(len(each.jobs) for each in self.finished) + len(self.outcomes)

    def jobs(self) -> list[Reserved | StoredJob]:
        finished = chain.from_iterable(each.jobs for each in self.finished)
        return [*finished, *(outcome.job for outcome in self.outcomes)]

    def extend(self, other: "Ends") -> None:
        self.finished += other.finished
        self.outcomes += other.outcomes
        self.values |= other.values

    def take(self, count: int) -> "Ends":
        """Remove and return up to `count` jobs, starting with those that have an outcome."""
        taken = Ends([], self.outcomes[:count], {})
        del self.outcomes[:count]
        count -= len(taken.outcomes)
        whole = 0
        while whole < len(self.finished) and len(self.finished[whole].jobs) <= count:
            count -= len(self.finished[whole].jobs)
            whole += 1
        taken.finished, self.finished = self.finished[:whole], self.finished[whole:]
        if count and self.finished:
            taken.finished.append(_sliced(self.finished[0], slice(count)))
            self.finished[0] = _sliced(self.finished[0], slice(count, None))
        if self.values:
            # A job that is here twice keeps its value in both parts.
            taken.values, self.values = taken._own(self.values), self._own(self.values)
        return taken

    def only(self, ids: Collection[str]) -> "Ends":
        finished = (
            _picked(each, [n for n, job in enumerate(each.jobs) if job.id in ids])
            for each in self.finished
        )
        outcomes = [outcome for outcome in self.outcomes if outcome.job.id in ids]
        values = {id: value for id, value in self.values.items() if id in ids}
        return Ends([each for each in finished if each.jobs], outcomes, values)

    def without(self, ids: Collection[str]) -> "Ends":
        return self.only({job.id for job in self.jobs()}.difference(ids))

    def as_cancelled(self) -> "Ends":
        """The same jobs, now that they are known to have been cancelled before they ended."""
        finished = [
            replace(each, state="cancelled", jobs=_cancelled(each.jobs)) for each in self.finished
        ]
        if self.outcomes:
            stopped = (replace(o.job, attempts=o.attempts or o.job.attempts) for o in self.outcomes)
            finished.append(Finished("cancelled", _cancelled(stopped)))
        return Ends(finished, [], {})

    def writes(self) -> Iterator[tuple[str, "Ends"]]:
        """Yield parts that each fit into one settlement, together with their queue."""
        for queue, ends in self._by_queue().items():
            yield from ((queue, part) for part in ends._fitting())

    def _own(self, values: dict[str, Value]) -> dict[str, Value]:
        return {job.id: values[job.id] for job in self.jobs() if job.id in values}

    def _by_queue(self) -> dict[str, "Ends"]:
        found: dict[str, Ends] = defaultdict(lambda: Ends([], [], self.values))
        for each in self.finished:
            queues = set(map(_queue, each.jobs))
            if len(queues) == 1:
                found[queues.pop()].finished.append(each)
                continue
            positions = defaultdict(list)
            for position, job in enumerate(each.jobs):
                positions[job.queue].append(position)
            for queue, own in positions.items():
                found[queue].finished.append(_picked(each, own))
        for outcome in self.outcomes:
            found[outcome.job.queue].outcomes.append(outcome)
        return found

    def _fitting(self) -> Iterator["Ends"]:
        if (count := len(self)) == 1 or (count <= BATCH_JOBS and self._fits()):
            yield self
            return
        rest = Ends(list(self.finished), list(self.outcomes), dict(self.values))
        yield from rest.take(min(count // 2, BATCH_JOBS))._fitting()
        yield from rest._fitting()

    def _fits(self) -> bool:
        """Whether one settlement has room for all that ending these jobs may write.

        A failed job's payload may be written again for its `on_failure` job, and any job's for its
        details or its notice. A debounced job is written again for its retry, and has a second
        result.
        """
        rewritten = (each.job for each in self.outcomes if each.action != "release" or each.job.key)
        size = sum(len(job.payload) for job in rewritten)
        size += sum(len(each.attempts.notes) for each in self.outcomes if each.attempts)
        if self.values:
            values = (self.values.get(job.id) for each in self.finished for job in each.jobs)
            size += sum(len(value.json) + len(value.note) for value in values if value)
        if self.values or any(map(_headers, self.jobs())):
            jobs = [job for job in self.jobs() if job.id in self.values or '"extra"' in job.headers]
            unseen = (job for each in self.finished if not each.started for job in each.jobs)
            size += details.most_bytes([*jobs, *(j for j in unseen if '"task_id"' in j.headers)])
            if len(self) + sum(is_debounced(job.key) for job in self.jobs()) > BATCH_JOBS:
                return False
        return size <= BATCH_BYTES


def _sliced(finished: Finished, part: slice) -> Finished:
    columns = finished.jobs, finished.started, finished.seconds
    return Finished(finished.state, *(column[part] for column in columns))  # type: ignore[arg-type]


def _picked(finished: Finished, positions: Sequence[int]) -> Finished:
    columns = finished.jobs, finished.started, finished.seconds
    picked = ([column[n] for n in positions] if column else () for column in columns)
    return Finished(finished.state, *picked)  # type: ignore[arg-type]


def _cancelled(jobs: Iterable[Reserved | StoredJob]) -> list[Reserved | StoredJob]:
    return [replace(job, cancelled=True) for job in jobs]
