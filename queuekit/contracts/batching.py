"""Splits jobs into pushes of the size that a backend accepts."""

from collections.abc import Iterator, Sequence

from queuekit.contracts.backend import BATCH_BYTES, BATCH_JOBS
from queuekit.contracts.job import Envelope


def batches(jobs: Sequence[Envelope]) -> Iterator[Sequence[Envelope]]:
    start = size = 0
    for end, job in enumerate(jobs, 1):
        size += len(job.payload) + len(job.headers)
        if size >= BATCH_BYTES or end - start == BATCH_JOBS or end == len(jobs):
            yield jobs[start:end]
            start, size = end, 0
