"""What an operator tells the workers."""

import os

from queuekit.contracts import COMMAND, Backend
from queuekit.liveness.heartbeats import RESTART


def pause(store: Backend, queue: str) -> None:
    store.pause(queue, None)


def resume(store: Backend, queue: str) -> bool:
    """Resume a queue, and return whether it was paused."""
    was_paused = queue in store.survey().paused
    store.pause(queue, 0)
    return was_paused


def restart(store: Backend) -> None:
    """Ask every worker to replace its runners, which it does after its next survey."""
    store.write_record(COMMAND, RESTART, os.urandom(16).hex().encode(), None)
