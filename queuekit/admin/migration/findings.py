"""What `doctor` says about an earlier release that still uses a migrated store."""

from collections.abc import Iterator, Mapping

from queuekit.admin.migration.format1 import OPENINGS
from queuekit.admin.migration.jobs import is_old
from queuekit.contracts import BATCH_JOBS, Backend, Counts, Filter, Finding, State
from queuekit.contracts.queues import is_internal
from queuekit.liveness.heartbeats import outdated_workers
from queuekit.text import plural

_STATES: tuple[State, ...] = ("ready", "delayed", "failed")


def earlier_release(store: Backend, counts: Mapping[str, Counts]) -> Iterator[Finding]:
    """It looks at the newest jobs of each queue and state."""
    for worker in outdated_workers(store):
        text = f"The worker {worker.id} runs an earlier release, which breaks new workflows."
        yield Finding("format", "error", text, "Stop it, and then run `queuekit migrate`.")
    seen = sum(
        is_old(job)
        for queue, each in counts.items()
        for state in _STATES
        if getattr(each, state) and (queue == OPENINGS or not is_internal(queue))
        for job in store.scan(queue, state, Filter(), BATCH_JOBS).items
    )
    if seen:
        yield Finding(
            "format",
            "error",
            "A producer of an earlier release has dispatched chains or batches, which workers "
            f"cannot run ({plural(seen, 'job')} seen).",
            "Run `queuekit migrate`, and upgrade that producer.",
        )
