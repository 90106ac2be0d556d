"""Flaws to give a backend, which a run must find. Each affects about one job in fifty."""

from msgspec.structs import replace

from queuekit.contracts import Attempts, Outcome, Settlement
from tests.chaos import ledger


def _is_affected(job) -> bool:
    return job.attempts is None and ledger.key(job.id) % 50 == 0


def lose(backend: type) -> None:
    """A reserve deletes a job instead of returning it."""
    reserve, settle = backend.reserve, backend.settle

    def losing_reserve(self, queue, *args):
        got = reserve(self, queue, *args)
        settle(self, Settlement(queue, list(filter(_is_affected, got.jobs))))
        kept = [n for n, job in enumerate(got.jobs) if not _is_affected(job)]
        return replace(got, jobs=[got.jobs[n] for n in kept], waited=[got.waited[n] for n in kept])

    backend.reserve = losing_reserve


def repeat(backend: type) -> None:
    """An acknowledgement puts the job back, looking as if its lease had expired."""
    settle = backend.settle

    def repeating_settle(self, write):
        back = [Outcome(job, "release", Attempts(1, 1)) for job in write.done if _is_affected(job)]
        done = [job for job in write.done if not _is_affected(job)]
        return settle(self, replace(write, done=done, outcomes=[*write.outcomes, *back]))

    backend.settle = repeating_settle


FLAWS = {"lose": lose, "repeat": repeat}
