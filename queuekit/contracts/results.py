"""Values that outlive their jobs for a set time, and that a store never drops early."""

from msgspec import Struct


class Result(Struct, frozen=True, array_like=True, gc=False):
    """A value to keep under an id, in place of any that this queue has for it."""

    id: str
    value: bytes
    """Opaque to the store."""
    seconds: float
    """How long it is kept. 0 deletes it."""
    exclusive: bool = False
    """If one with this id has not expired, the whole settlement is a conflict. That makes a write
    happen once, however many callers try it."""


class KeptResult(Struct, gc=False):
    id: str
    queue: str
    value: bytes
    seconds: float
    """How much longer it is kept."""
