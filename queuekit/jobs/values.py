"""JSON for the types that jobs take, and the check that a value survives the trip."""

import dataclasses
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import date, datetime, time
from decimal import Decimal
from functools import lru_cache
from itertools import chain
from pathlib import PurePath
from typing import Any, get_origin
from uuid import UUID

import msgspec

from queuekit.jobs import models
from queuekit.jobs.placeholder import PREVIOUS

DEEPEST = 64
_SCALARS = frozenset({int, str, float, bool, type(None), bytes})
_COMPARED_WHOLE = frozenset({UUID, Decimal, date})
_FLAT = _SCALARS | _COMPARED_WHOLE
# These are looked up once, because freezegun replaces the two classes while a test runs.
_combine, _from_ordinal = datetime.combine, date.fromordinal
_AS_BASE: dict[type, Callable[[Any], Any]] = {
    str: str.__str__,
    int: int.__int__,
    float: float.__float__,
    UUID: lambda value: UUID(int=value.int),
    Decimal: Decimal,
    datetime: lambda value: _combine(value, value.timetz()),
    date: lambda value: _from_ordinal(value.toordinal()),
}


class TooDeep(Exception):
    """A value is nested deeper than `DEEPEST`, or contains itself."""


class OneOf(type):
    """Stands for a union whose members msgspec cannot tell apart, such as `str | UUID`."""

    members: tuple[Any, ...]

    def __instancecheck__(cls, instance: Any) -> bool:
        """msgspec checks the type of what `decode_other` returns, which is one of the members."""
        return True


def as_base(value: Any) -> Any:
    """The plain `str`, number, date or UUID that a value stands for, or else the value itself.

    Django's `SafeString`, `TextChoices` and lazy translations are such values.
    """
    for base, convert in _AS_BASE.items():
        if issubclass(type(value), base):
            is_finer = getattr(value, "nanosecond", 0)  # A pandas timestamp can hold more.
            return value if type(value) in (base, bool) or is_finer else convert(value)
    if hasattr(value, "casefold") and value == (text := str(value)):
        return str.__str__(text)
    return value


def _encode_other(value: Any) -> Any:
    kind: Any = type(value)
    if models.state_names(kind):
        return models.dump(value)
    if isinstance(value, PurePath):
        return str(value)
    if kind is deque:
        return list(value)
    if (plain := as_base(value)) is not value:
        return plain
    if value is PREVIOUS:
        raise TypeError("PREVIOUS must be the whole argument of a named parameter")
    raise TypeError(f"a {type(value).__name__} is not JSON")


encode = msgspec.json.Encoder(enc_hook=_encode_other).encode


def struct(fields: list[Any], **options: Any) -> Any:
    """Define a struct for a job's arguments.

    It is named `_`, because under any other name Python would mangle a field such as `__x`.
    """
    return msgspec.defstruct("_", fields, **options)


def is_built_by_call(type_: Any) -> bool:
    """Whether this class, which msgspec does not know, is rebuilt by calling it with its JSON."""
    bases = (PurePath, str, int, float, dict, list)
    return (
        isinstance(type_, type) and issubclass(type_, bases) and type_.__module__ != "collections"
    )


def decode_other(type_: Any, value: Any) -> Any:
    if models.is_model(type_):
        return models.load(type_, value)
    if type(type_) is OneOf:
        return _choose(type_.members, value)
    if is_built_by_call(type_):
        return type_(value)
    if type_ is object:
        return value
    raise TypeError(f"a {getattr(type_, '__name__', type_)} cannot be built from JSON")


def convert(data: Any, type_: Any) -> Any:
    """Builds the annotated type from data that is already decoded."""
    return msgspec.convert(data, type_, dec_hook=decode_other, str_keys=True)


def _choose(members: tuple[Any, ...], data: Any) -> Any:
    """Builds the first member that holds all of the data, or else the first that accepts it."""
    built = []
    kind: Any = type(data)
    for member in sorted(members, key=lambda each: kind not in (each, get_origin(each))):
        if member is not Any:
            with suppress(msgspec.ValidationError):
                built.append(value := convert(data, member))
                if kind is not dict or msgspec.json.decode(encode(value)) == data:
                    return value
    if built or Any in members:
        return built[0] if built else data
    names = " | ".join(getattr(member, "__name__", str(member)) for member in members)
    raise TypeError(f"Expected `{names}`, got `{type(data).__name__}`")


@lru_cache(maxsize=1024)
def field_names(kind: Any) -> tuple[str, ...] | None:
    """The fields of a dataclass, an attrs class or a msgspec Struct. None for any other class."""
    if issubclass(kind, msgspec.Struct):
        return tuple(kind.__struct_fields__)
    if dataclasses.is_dataclass(kind):
        return tuple(field.name for field in dataclasses.fields(kind))
    if hasattr(kind, "__attrs_attrs__"):
        return tuple(field.name for field in kind.__attrs_attrs__)
    return None


def refuse_row(value: Any) -> None:
    """Raise for a SQLAlchemy row.

    It might encode, but would arrive as a new row outside any session.
    """
    if hasattr(value, "_sa_instance_state"):
        raise TypeError(f"this {type(value).__name__} is a database row")


def difference(sent: Any, arrived: Any, depth: int = 0) -> str:
    """How `arrived` differs from `sent`, or an empty string if it does not.

    An int may become an equal float, and a subclass of dict, list or a scalar may become its base.
    """
    kind: Any = type(sent)
    if kind in _SCALARS:
        same = sent == arrived and (kind is type(arrived) or (kind, type(arrived)) == (int, float))
        return "" if same else _change(sent, arrived)
    if kind in _COMPARED_WHOLE and kind is type(arrived) and sent == arrived:
        return ""
    if models.state_names(kind) and kind is type(arrived) and _are_equal_and_flat(sent, arrived):
        return ""
    refuse_row(sent)
    is_base = type(arrived) in (dict, list) and isinstance(sent, type(arrived))
    if kind is not type(arrived) and not is_base:
        plain = as_base(sent)
        return (
            "" if plain is not sent and not difference(plain, arrived) else _change(sent, arrived)
        )
    if isinstance(sent, datetime):
        # In the hour that the clocks repeat, `==` is false across time zones.
        return "" if sent.isoformat() == arrived.isoformat() else _change(sent, arrived)
    if kind is time and sent.tzinfo and not arrived.tzinfo:  # `==` overlooks a named time zone.
        return _change(sent, arrived)
    parts = _parts(sent, arrived)
    if parts is None:
        return "" if sent == arrived else _change(sent, arrived)
    if depth >= DEEPEST:
        raise TooDeep
    for one, other in parts:
        if one is not other and (found := difference(one, other, depth + 1)):
            return found
    return ""


def _are_equal_and_flat(model: Any, other: Any) -> bool:
    """A quick test for the usual model, whose fields hold only values that `==` compares fully."""
    own, others = vars(model), vars(other)
    kinds = [*map(type, own.values())]
    return (
        _FLAT.issuperset(kinds)
        and own == others
        and kinds == [*map(type, map(others.get, own))]
        and not (models.has_more_than_fields(model) or models.has_more_than_fields(other))
    )


def _parts(sent: Any, arrived: Any) -> Iterable[tuple[Any, Any]] | None:
    """Pairs of the values inside two containers of one type, if they can be paired."""
    kind: Any = type(sent)
    if isinstance(sent, dict):
        if len(sent) != len(arrived):
            return None
        values = zip(sent.values(), arrived.values(), strict=True)
        if sent.keys() == arrived.keys():  # A TypedDict may come back in another order.
            values = zip(sent.values(), map(arrived.get, sent), strict=True)
            if {*map(type, sent)} == {*map(type, arrived)}:
                return values
        return chain(zip(sent, arrived, strict=True), values)
    if isinstance(sent, (list, tuple, deque)):
        if len(sent) != len(arrived):
            return None
        kinds = {*map(type, sent)}
        alike = len(kinds) == 1 and kinds <= _SCALARS and kinds == {*map(type, arrived)}
        return () if alike and sent == arrived else zip(sent, arrived, strict=True)
    if isinstance(sent, (set, frozenset)):
        if sent != arrived:
            return None
        arrived_by_value = {each: each for each in arrived}
        return ((each, arrived_by_value[each]) for each in sent)
    if (names := field_names(kind) or models.state_names(kind)) is None:
        return None
    return [(getattr(sent, name), getattr(arrived, name)) for name in names]


def _change(sent: Any, arrived: Any) -> str:
    if isinstance(sent, float) and arrived is None:
        return f"{sent} is not JSON"
    if type(sent) is type(arrived):
        return f"a {type(sent).__name__} in it would arrive with another value"
    return f"a value of type {type(sent).__name__} would arrive as {type(arrived).__name__}"
