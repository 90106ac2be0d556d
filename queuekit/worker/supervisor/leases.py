"""All the jobs that a worker holds, from reserve to settle."""

import secrets
from collections.abc import Coroutine
from typing import Any

from queuekit.contracts import BATCH_JOBS, Reserved
from queuekit.contracts.retry import Rules
from queuekit.worker.supervisor.bell import Bell
from queuekit.worker.supervisor.link import Link
from queuekit.worker.supervisor.pool import Pool
from queuekit.worker.supervisor.renewer import Renewer
from queuekit.worker.supervisor.results import Results
from queuekit.worker.supervisor.settler import Settler
from queuekit.worker.supervisor.solo import Solo


class Leases:
    def __init__(
        self, link: Link, rules: Rules, pool: Pool, results: Results, changed: Bell
    ) -> None:
        self.prefix = secrets.token_hex(8)
        """Of this worker's tokens."""
        self._pool = pool
        self._results = results
        self._settler = Settler(link, results, changed)
        self._solo = Solo(rules, pool, results, self._settler, changed)
        self._renewer = Renewer(link, self.jobs, pool.halt_lost, changed)

    def duties(self) -> list[Coroutine[Any, Any, None]]:
        return [self._settler.run(), self._solo.run(), self._renewer.run()]

    @property
    def runs(self) -> int:
        return self._results.runs

    @property
    def unfinished(self) -> int:
        return self._pool.load + self._solo.load

    @property
    def any(self) -> bool:
        return bool(self.unfinished or self._settler.backlog)

    def jobs(self) -> list[Reserved]:
        return self._pool.jobs() + self._solo.jobs() + self._settler.jobs()

    def wanted(self) -> int:
        """How many more to reserve now."""
        if self._renewer.behind or self._settler.backlog > 3 * BATCH_JOBS:
            return 0
        return max(self._pool.wanted() - self._solo.load, 0)

    def add(self, jobs: list[Reserved]) -> None:
        self._pool.give(self._solo.divert(jobs))
