"""Acts on what a survey tells every worker: to restart its runners, or that a job is cancelled."""

import logging

from queuekit.contracts import Survey
from queuekit.liveness.heartbeats import RESTART
from queuekit.worker.supervisor.background.neighbours import Neighbours
from queuekit.worker.supervisor.runners.pool import Pool
from queuekit.worker.supervisor.settling.collector import EndCollector

log = logging.getLogger("queuekit")


class Commands:
    def __init__(self, pool: Pool, collector: EndCollector, neighbours: Neighbours) -> None:
        self._neighbours = neighbours
        self._pool = pool
        self._collector = collector
        self._seen: dict[str, bytes] | None = None

    def apply(self, survey: Survey) -> None:
        """Restart the runners if that was asked since the last survey, and stop cancelled jobs."""
        before, self._seen = self._seen, survey.commands
        if before is not None and survey.commands.get(RESTART) not in (before.get(RESTART), None):
            log.info("Restarting the runners.")
            self._pool.replace()
        self._neighbours.note(survey)
        known, self._collector.cancelled = self._collector.cancelled, survey.cancelled
        if not survey.cancelled.items() <= known.items():
            self._pool.apply_cancellations()
