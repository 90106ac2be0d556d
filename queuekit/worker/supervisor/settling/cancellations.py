"""The jobs and batches that the store's signals say are cancelled."""

from collections.abc import Mapping

from queuekit.contracts import Reserved
from queuekit.contracts.presence import CANCEL
from queuekit.contracts.workflow import WORKFLOW_QUEUE
from queuekit.lifecycle.cancelling import batches_around


class Cancellations:
    def __init__(self) -> None:
        self.ids: set[str] = set()
        self.told: set[str] = set()
        """The running jobs that have been told, whose success therefore does not count."""

    def update(self, signals: Mapping[str, bytes]) -> bool:
        """Whether any is new."""
        before = self.ids
        self.ids = {key.removeprefix(CANCEL) for key in signals if key.startswith(CANCEL)}
        return not self.ids <= before

    def covers(self, job: Reserved) -> bool:
        if job.id in self.ids or job.id in self.told:
            return job.queue != WORKFLOW_QUEUE  # a batch's opening has the batch's id
        return bool(self.ids and job.headers) and not self.ids.isdisjoint(batches_around(job))
