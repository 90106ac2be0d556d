"""JSON for the types that jobs take, and the check that a value survives the trip."""

import dataclasses
from collections.abc import Iterable
from datetime import datetime
from itertools import chain
from pathlib import PurePath
from typing import Any

import msgspec

from queuekit.jobs import models

DEEPEST = 64
_SCALARS = frozenset({int, str, float, bool, type(None), bytes})


class TooDeep(Exception):
    pass


def _encode_other(value: Any) -> Any:
    if models.is_model(type(value)):
        return models.dump(value)
    if isinstance(value, PurePath):
        return str(value)
    raise TypeError(f"a {type(value).__name__} is not JSON")


def decode_other(type_: Any, value: Any) -> Any:
    if models.is_model(type_):
        return models.load(type_, value)
    if isinstance(type_, type) and issubclass(type_, PurePath):
        return type_(value)
    if type_ is object:
        return value
    raise TypeError(f"a {getattr(type_, '__name__', type_)} cannot be built from JSON")


encode = msgspec.json.Encoder(enc_hook=_encode_other).encode


def refuse_row(value: Any) -> None:
    """A mapped dataclass or model encodes, but would arrive as a new row outside any session."""
    if hasattr(value, "_sa_instance_state"):
        raise TypeError(f"this {type(value).__name__} is a database row")


def difference(sent: Any, arrived: Any, depth: int = 0) -> str:
    """How `arrived` differs from `sent`, or nothing. An int may become an equal float."""
    kind = type(sent)
    if kind in _SCALARS:
        same = sent == arrived and (kind is type(arrived) or (kind, type(arrived)) == (int, float))
        return "" if same else _change(sent, arrived)
    refuse_row(sent)
    if kind is not type(arrived) and not (isinstance(sent, dict) and type(arrived) is dict):
        return _change(sent, arrived)
    if isinstance(sent, datetime):
        # In the hour that the clocks repeat, `==` is false across time zones.
        return "" if sent.isoformat() == arrived.isoformat() else _change(sent, arrived)
    parts = _parts(sent, arrived)
    if parts is None:
        return "" if sent == arrived else _change(sent, arrived)
    if depth >= DEEPEST:
        raise TooDeep
    for one, other in parts:
        if one is not other and (found := difference(one, other, depth + 1)):
            return found
    return ""


def _parts(sent: Any, arrived: Any) -> Iterable[tuple[Any, Any]] | None:
    """Pairs of the values inside two containers of one type, if they can be paired."""
    if isinstance(sent, dict):
        if len(sent) != len(arrived):
            return None
        values = zip(sent.values(), arrived.values(), strict=True)
        if sent.keys() == arrived.keys():  # a TypedDict may come back in another order
            values = zip(sent.values(), map(arrived.get, sent), strict=True)
            if {*map(type, sent)} == {*map(type, arrived)}:
                return values
        return chain(zip(sent, arrived, strict=True), values)
    if isinstance(sent, set | frozenset):
        if sent != arrived:
            return None
        twins = {each: each for each in arrived}
        return ((each, twins[each]) for each in sent)
    if isinstance(sent, list | tuple):
        if len(sent) != len(arrived):
            return None
        kinds = {*map(type, sent)}
        alike = len(kinds) == 1 and kinds <= _SCALARS and kinds == {*map(type, arrived)}
        return () if alike and sent == arrived else zip(sent, arrived, strict=True)
    if isinstance(sent, msgspec.Struct):
        names: Iterable[str] = sent.__struct_fields__
    elif dataclasses.is_dataclass(sent):
        names = (field.name for field in dataclasses.fields(sent))
    elif models.is_model(type(sent)):
        names = (*type(sent).model_fields, "__pydantic_extra__", "__pydantic_private__")
    else:
        return None
    return ((getattr(sent, name), getattr(arrived, name)) for name in names)


def _change(sent: Any, arrived: Any) -> str:
    if isinstance(sent, float) and arrived is None:
        return f"{sent} is not JSON"
    if type(sent) is type(arrived):
        return f"a {type(sent).__name__} in it would arrive with another value"
    return f"a value of type {type(sent).__name__} would arrive as {type(arrived).__name__}"
