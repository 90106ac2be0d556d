"""What an operator tells the workers."""

import os

from queuekit.contracts import COMMAND, Backend
from queuekit.contracts.presence import RESTART


def pause(store: Backend, queue: str) -> None:
    store.pause(queue, None)


def resume(store: Backend, queue: str) -> bool:
    """Returns whether it was paused."""
    was_paused = queue in store.survey().paused
    store.pause(queue, 0)
    return was_paused


def restart(store: Backend) -> None:
    store.write_record(COMMAND, RESTART, os.urandom(16).hex().encode(), None)
