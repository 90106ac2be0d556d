"""The names of queuekit's own queues."""

_SIDE = "@side:"

SCHEDULES = "@schedules"
"""Has a waiting job for each schedule. Its side queue has the changes to them."""

EVENTS = "@events"
"""Events are kept as its results. Its side queue has those that have yet to be delivered."""

OLD_WORKFLOW_QUEUE = "@workflow"
"""Producers of format 1 announce their batches here. Only `queuekit migrate` takes them in."""


def is_internal(queue: str) -> bool:
    """Whether it is one of queuekit's own, which reports leave out."""
    return queue.startswith("@")


def side_queue(queue: str) -> str:
    """The queue that holds queuekit's own jobs for this one, such as those that keep a batch's
    count.

    To a store it is an ordinary queue, with its own order, counts and pause. The only difference is
    that one write can always change both it and its main queue.
    """
    return _SIDE + main_queue(queue)


def is_side_queue(queue: str) -> bool:
    return queue.startswith(_SIDE)


def main_queue(queue: str) -> str:
    """The queue that a side queue stands beside. Any other queue is its own main queue."""
    return queue.removeprefix(_SIDE)
