"""Flaws to give a backend, which a run must find. Each strikes about one job in fifty."""

from queuekit.contracts import Attempts, Outcome
from tests.chaos import ledger


def _struck(job) -> bool:
    return job.attempts is None and ledger.key(job.id) % 50 == 0


def lose(backend: type) -> None:
    """A reserve deletes a job instead of returning it."""
    reserve, settle = backend.reserve, backend.settle

    def losing_reserve(self, *args):
        got = reserve(self, *args)
        settle(self, list(filter(_struck, got.jobs)))
        got.jobs = [job for job in got.jobs if not _struck(job)]
        return got

    backend.reserve = losing_reserve


def repeat(backend: type) -> None:
    """An acknowledgement puts the job back, looking as if its lease had expired."""
    settle = backend.settle

    def repeating_settle(self, done, outcomes=()):
        back = [Outcome(job, "release", Attempts(1, 1)) for job in done if _struck(job)]
        return settle(self, [job for job in done if not _struck(job)], [*outcomes, *back])

    backend.settle = repeating_settle


FLAWS = {"lose": lose, "repeat": repeat}
