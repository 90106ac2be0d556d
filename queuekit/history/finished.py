"""What the history is told about jobs as they end."""

from collections.abc import Callable, Sequence
from typing import Literal

from msgspec import Struct

from queuekit.contracts import Block, Reserved, StoredJob

FinishedState = Literal["succeeded", "cancelled", "expired"]


class Finished(Struct):
    """Jobs of one queue that end in the same way. A busy worker's jobs come by the hundred."""

    state: FinishedState
    jobs: Sequence[Reserved | StoredJob]
    """Their `attempts` have every run that did not return."""
    started: Sequence[float] = ()
    seconds: Sequence[float] = ()
    """When each job's last run began, and how long it took, if its handler returned. Both are empty
    otherwise. A job can return and still be `cancelled`."""


Packer = Callable[[Sequence[Finished]], Block | None]
"""Packs the records for one settlement. It returns None if it has none to keep."""
