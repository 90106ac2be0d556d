"""`PREVIOUS`, which stands for a value that is not known yet when a workflow is built."""

from typing import Any


class _Previous:
    def __repr__(self) -> str:
        return "PREVIOUS"

    def __reduce__(self) -> str:
        return "PREVIOUS"


PREVIOUS: Any = _Previous()
"""As an argument of a step, the value that the step before it has returned. After a batch, and in
its `then`, it is the list of the members' values."""
