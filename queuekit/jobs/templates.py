"""Arguments as text that is the same in every process, for unique keys and groups."""

import re
from collections.abc import Mapping, Sequence
from string import Formatter
from typing import Any

from queuekit.errors import InvalidJob, suggestion
from queuekit.jobs import models, values

_FORMATTER = Formatter()


class Template:
    def __init__(self, text: str, parameters: Sequence[str], label: str) -> None:
        try:
            self._parts = list(_FORMATTER.parse(text))
        except ValueError as error:
            raise InvalidJob(
                f"{label} is not a template: {error}. Write it as 'order:{{id}}'."
            ) from None
        if text in parameters:
            raise InvalidJob(f"{label} is the same for every call. Write it as '{{{text}}}'.")
        for _, field, spec, conversion in self._parts:
            if field is not None and (name := re.split(r"[.\[]", field)[0]) not in parameters:
                raise InvalidJob(
                    f"{label} names {name!r}, which is not a parameter. The function's parameters "
                    f"are: {', '.join(parameters) or 'none'}.{suggestion(name, parameters)}"
                )
            if "{" in (spec or "") or conversion not in (None, "r", "s", "a"):
                raise InvalidJob(f"{label} has a format that it cannot use. Write '{{{field}}}'.")

    def fill(self, arguments: Mapping[str, Any]) -> list[str]:
        """Fill in the template, and return its pieces unjoined.

        Once joined, `{a}:{b}` would be the same for ('x:y', 'z') and ('x', 'y:z').
        """
        pieces = []
        for literal, field, spec, conversion in self._parts:
            pieces.append(literal)
            if field and field in arguments:
                pieces.append(_format(arguments[field], spec, conversion))
            elif field:
                value = _FORMATTER.get_field(field, (), arguments)[0]
                pieces.append(_format(value, spec, conversion))
        return pieces


def canonical(value: Any) -> str:
    """Return text that is the same for equal values, whatever the order of their sets and dicts."""
    if type(value) in (int, str):
        return repr(value)
    if isinstance(value, list | tuple):
        return f"[{','.join(map(canonical, value))}]"
    if (members := _members(value)) is None:
        return values.encode(value).decode()
    return f"{{{','.join(sorted(map(canonical, members)))}}}"


def _format(value: Any, spec: str | None, conversion: str | None) -> str:
    if type(value) not in (int, str):
        if isinstance(value, list | tuple) or _members(value) is not None:
            value = canonical(value)
        elif callable(value):
            raise TypeError(f"{getattr(value, '__name__', 'it')} is a function, not a value")
    return format(_FORMATTER.convert_field(value, conversion) if conversion else value, spec or "")


def _members(value: Any) -> list[Any] | None:
    if isinstance(value, set | frozenset):
        return list(value)
    if isinstance(value, dict):
        return list(value.items())
    kind: Any = type(value)
    if models.is_model(kind):
        return [kind.__name__, *(_members(_dump(value)) or ())]
    names = values.field_names(kind)
    if names is None or hasattr(kind, "__attrs_attrs__"):  # An attrs class is keyed by its JSON.
        return None
    return [kind.__name__, *((name, getattr(value, name)) for name in names)]


def _dump(model: Any) -> dict[str, Any]:
    """Dump a pydantic model as JSON data, with its sets sorted so that their order is stable."""
    data = model.model_dump(mode="json", round_trip=True)
    if not isinstance(data, dict):
        return {"root": data}
    own = dict(model)
    return {
        name: sorted(map(canonical, value)) if isinstance(own.get(name), set | frozenset) else value
        for name, value in data.items()
    }
