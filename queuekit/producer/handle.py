"""What a dispatch returns."""

from msgspec import Struct


class Handle(Struct, gc=False):
    """Names a dispatched job."""

    id: str
    queue: str
    connection: str
