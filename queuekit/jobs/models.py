"""Pydantic models to and from JSON data, without importing pydantic."""

import sys
from datetime import date, datetime
from decimal import Decimal
from functools import cache, lru_cache
from typing import Any, Literal, get_origin
from uuid import UUID

import msgspec

from queuekit.jobs.introspection import signature

_WITHOUT_FIELDS = frozenset({int, str, float, bool, type(None), date, datetime, Decimal, UUID})


def is_model(type_: Any) -> bool:
    pydantic = sys.modules.get("pydantic.main")
    return (
        pydantic is not None and isinstance(type_, type) and issubclass(type_, pydantic.BaseModel)
    )


@lru_cache(maxsize=1024)
def state_names(type_: Any) -> tuple[str, ...] | None:
    """The attributes in which a model keeps its state. None for a class that is not a model."""
    if not is_model(type_):
        return None
    return (*type_.model_fields, "__pydantic_extra__", "__pydantic_private__")


def has_more_than_fields(model: Any) -> bool:
    return model.__pydantic_extra__ is not None or model.__pydantic_private__ is not None


def contents(model: Any) -> list[Any]:
    """The values that `dump` will write, without the defaults that it leaves out."""
    fields, given = _dumped_fields(model.__class__), model.__pydantic_fields_set__
    found = [
        value
        for name, value in vars(model).items()
        if name in fields
        and (name in given or (value is not fields[name] and not _is_empty(value)))
    ]
    return [*found, model.__pydantic_extra__] if model.__pydantic_extra__ else found


@lru_cache(maxsize=1024)
def _dumped_fields(type_: Any) -> dict[str, Any]:
    """Return the default of each field that a model's dump includes."""
    return {name: field.default for name, field in type_.model_fields.items() if not field.exclude}


def _is_empty(value: Any) -> bool:
    return type(value) in (list, dict, set) and not value


def dump(model: Any) -> Any:
    by_alias = not _reads_names(model.__class__)
    unset = _unset(model) or None
    return model.model_dump(mode="json", by_alias=by_alias, round_trip=True, exclude=unset)


def load(type_: Any, data: Any) -> Any:
    if _reads_names(type_):
        return type_.model_validate_json(msgspec.json.encode(data), by_name=True)
    return type_.model_validate_json(msgspec.json.encode(data))


@cache
def _reads_names(type_: Any) -> bool:
    """Whether a model can be loaded by its field names, which pydantic allows since 2.11.

    Names are safer than aliases, because a field's aliases for reading and writing may differ.
    """
    return "by_name" in signature(type_.model_validate_json).parameters


def _unset(value: Any) -> dict[Any, Any]:
    """Return the fields to leave out, so `exclude_unset` works in the handler as in the caller.

    Fields that a default factory made are kept, and so are literals, which tell a union's members
    apart.
    """
    if isinstance(value, (list, tuple, dict)):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return {key: inner for key, item in items if (inner := _unset(item))}
    if not state_names(value.__class__):
        return {}
    unset: dict[str, Any] = {}
    given = value.__pydantic_fields_set__
    for name, default, is_tag in _fields(value.__class__):
        own = getattr(value, name)
        if name not in given and own == default and not is_tag:
            unset[name] = True
        elif type(own) not in _WITHOUT_FIELDS and (inner := _unset(own)):
            unset[name] = inner
    return unset


@lru_cache(maxsize=1024)
def _fields(type_: Any) -> list[tuple[str, Any, bool]]:
    """Each field's name and default, and whether its type is a literal."""
    fields = type_.model_fields.items()
    return [(name, each.default, get_origin(each.annotation) is Literal) for name, each in fields]
