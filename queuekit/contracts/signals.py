"""Signals, which end the wait of a job and can bring it values."""

from msgspec import Struct


class Signal(Struct, frozen=True, array_like=True, gc=False):
    """A message for one stored job, in any state.

    A signal with a name is stored until it is consumed or its job is deleted, and a second one of
    that name is skipped meanwhile. A signal without a name is not stored: it only ends the job's
    wait, if the job has one.
    """

    queue: str
    id: str
    name: str = ""
    """Up to 180 printable ASCII characters without spaces, compared exactly."""
    value: bytes = b""
    weight: int = 1
    """From 0 to 1,000,000. See `Wait`."""


class Signalled(Struct):
    """The answer to some signals."""

    absent: set[str]
    """The ids of the jobs that are not stored. Their signals were dropped."""
    duplicates: dict[str, str]
    """As for a push: for each job whose wait ended while another held its key, that job's id."""
