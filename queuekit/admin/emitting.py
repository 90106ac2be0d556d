"""Emits an event that a person has typed, for the command line and the dashboard."""

from typing import Any

import msgspec

from queuekit.dispatch.handle import store_of
from queuekit.errors import InvalidJob
from queuekit.jobs.options import EmitOptions
from queuekit.lifecycle.durable import events
from queuekit.settings.connections import Connection
from queuekit.workflows.durable import emitting


def parse_value(text: str) -> Any:
    """An empty text is None."""
    try:
        return msgspec.json.decode(text.strip() or "null")
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise InvalidJob(
            f"""The value must be JSON, such as {{"by": "sales"}}, true or "yes" ({error})."""
        ) from None


def emit(connection: Connection, name: str, value: Any, keep: float | None = None) -> bool:
    """Returns False if the store keeps an event of that name already."""
    options: EmitOptions = {"connection": connection.name, "after_commit": False}
    if keep is not None:
        options["keep"] = keep
    is_known = bool(events.read(store_of(connection.name), [name.strip()]))
    emitting.emit(name, value, **options)
    return not is_known
