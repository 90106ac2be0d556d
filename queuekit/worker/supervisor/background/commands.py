"""Acts on what a survey tells every worker: to restart its runners, or that a job is cancelled."""

import logging

from queuekit.contracts import Survey
from queuekit.contracts.presence import RESTART
from queuekit.worker.supervisor.runners.pool import Pool
from queuekit.worker.supervisor.settling.results import Results

log = logging.getLogger("queuekit")


class Commands:
    def __init__(self, pool: Pool, results: Results) -> None:
        self._pool = pool
        self._results = results
        self._seen: dict[str, bytes] | None = None

    def heed(self, survey: Survey) -> None:
        before, self._seen = self._seen, survey.commands
        if before is not None and survey.commands.get(RESTART) not in (before.get(RESTART), None):
            log.info("Restarting the runners.")
            self._pool.replace()
        known, self._results.cancelled = self._results.cancelled, survey.cancelled
        if not survey.cancelled.items() <= known.items():
            self._pool.heed_cancellations()
