"""Pydantic models to and from JSON data, without importing pydantic."""

import inspect
import sys
from functools import cache
from typing import Any, Literal, get_origin

import msgspec


def is_model(type_: Any) -> bool:
    pydantic = sys.modules.get("pydantic.main")
    return (
        pydantic is not None and isinstance(type_, type) and issubclass(type_, pydantic.BaseModel)
    )


def dump(model: Any) -> Any:
    by_alias = not _reads_names(model.__class__)
    return model.model_dump(mode="json", by_alias=by_alias, round_trip=True, exclude=_unset(model))


def load(type_: Any, data: Any) -> Any:
    options = {"by_name": True} if _reads_names(type_) else {}
    return type_.model_validate_json(msgspec.json.encode(data), **options)


@cache
def _reads_names(type_: Any) -> bool:
    """Since pydantic 2.11. A field's two aliases may differ, so its name is the safer key."""
    return "by_name" in inspect.signature(type_.model_validate_json).parameters


def _unset(value: Any) -> dict[Any, Any]:
    """The fields to leave out, so that a handler's `exclude_unset` means what the caller's did.

    Those that a factory made are kept, and so are literals, which tell a union's members apart.
    """
    if isinstance(value, list | tuple | dict):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return {key: inner for key, item in items if (inner := _unset(item))}
    if not is_model(type(value)):
        return {}
    unset: dict[str, Any] = {}
    for name, field in type(value).model_fields.items():
        own = getattr(value, name)
        is_tag = get_origin(field.annotation) is Literal
        if name not in value.model_fields_set and own == field.default and not is_tag:
            unset[name] = True
        elif inner := _unset(own):
            unset[name] = inner
    return unset
