"""Kills a runner whose job fills a group's slot when the lease is about to end.

The supervisor normally does that, but it may be frozen. Once the lease has ended, another worker
can fill the slot, which would exceed the group's concurrency.
"""

from time import monotonic, sleep

from queuekit.worker.board import Board
from queuekit.worker.runner import termination

_MARGIN = 0.02
"""Seconds before the lease ends at which to act. A working supervisor acts earlier."""
_CHECK_EVERY = 0.25


def guard_group_slots(board: Board) -> None:
    while True:
        # This is read first, because the supervisor writes a lease's end before it sends the jobs.
        filling = board.fills_group_slots()
        left = board.lease_end[0] - _MARGIN - monotonic()
        if filling and left <= 0:
            termination.kill_process_group()
        sleep(left if left > 0 else _CHECK_EVERY)
