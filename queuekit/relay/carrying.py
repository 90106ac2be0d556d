"""The one step that the outbox, failover and `move` are made of."""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from queuekit.contracts import Backend, Envelope, flow
from queuekit.contracts.batching import batches


def carry(
    jobs: Sequence[Envelope],
    destination: Backend,
    delete: Callable[[], object],
    *,
    keep_twins: bool = False,
) -> None:
    """Stopped at any point, it leaves each job in one store or both. A repeat stores none twice.

    With `keep_twins`, a job whose key is held there is stored all the same, without the key.
    """
    for batch in batches(jobs):
        if (twins := destination.push(batch)) and keep_twins:
            destination.push(
                [replace(j, key=flow.FREED + j.key[1:]) for j in batch if j.id in twins]
            )
    delete()
