"""Keeps Alembic's autogenerate from dropping queuekit's tables."""

from collections.abc import Callable
from typing import Any

from queuekit.contracts.sharing import COMPLETIONS
from queuekit_sql.tables import Tables


def name_filter(prefix: str = "queuekit") -> Callable[[str | None, str, Any], bool]:
    """For `context.configure(include_name=...)`, given the `QUEUE_PREFIX`."""
    tables = {*Tables(prefix, "sqlite").metadata.tables, COMPLETIONS}

    def include_name(name: str | None, type_: str, parent_names: Any) -> bool:
        return not ((type_ == "table" and name in tables) or (type_ == "schema" and name == prefix))

    return include_name


include_name = name_filter()
