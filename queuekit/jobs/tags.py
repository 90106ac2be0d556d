"""Type tags, which record what JSON cannot: that this string is a UUID, or that array a set.

A value is stored as plain JSON, and its tag is stored beside it. A tag only ever selects an entry
from the tables below, so nothing that is read from the store is imported or evaluated.
"""

from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import partial
from pathlib import Path, PurePath, PurePosixPath, PureWindowsPath
from typing import Any, TypeAlias
from uuid import UUID

import msgspec
from msgspec import Struct

from queuekit.jobs import values


class Container(Struct, array_like=True, omit_defaults=True):
    """The tag of a JSON array or object."""

    type: str = ""
    """Empty for a list or a dict."""
    items: "Inside" = None
    keys: "Inside" = None


Tag: TypeAlias = str | Container | None
Inside: TypeAlias = list[Tag] | dict[str, Tag] | None
"""The tags of a container's members: a list of the one that all share, or a dict by index or key.
"""

_SCALARS: dict[str, Any] = {
    kind.__name__: kind
    for kind in (
        *(UUID, Decimal, datetime, date, time, timedelta, bytes, bytearray),
        *(Path, PurePosixPath, PureWindowsPath),
    )
}
_SCALAR_TAGS = {kind: name for name, kind in _SCALARS.items()} | {type(Path()): "Path"}
_CONTAINERS: dict[str, Callable[[Any], Any]] = {
    kind.__name__: kind for kind in (tuple, set, frozenset, deque, OrderedDict, Counter)
}
_CONTAINER_TAGS: dict[Any, str] = {kind: name for name, kind in _CONTAINERS.items()}
_DEFAULTDICT_TAGS: dict[Any, str] = {
    factory: f"defaultdict({factory.__name__})" for factory in (list, set, dict, int, float, str)
}
_CONTAINERS |= {name: partial(defaultdict, kind) for kind, name in _DEFAULTDICT_TAGS.items()}
_JSON_KEY = "json"
"""The tag of a key that is a number, a boolean or None, which is stored as its JSON text."""


def describe(value: Any) -> tuple[Any, Tag]:
    """The value in a form that `values.encode` takes, and the tag that restores it."""
    kind: Any = type(value)
    if kind in (str, int, float, bool) or value is None:
        return value, None
    if kind in _SCALAR_TAGS:
        return value, _SCALAR_TAGS[kind]
    if isinstance(value, dict):
        return _describe_dict(value)
    if kind is list or kind in _CONTAINER_TAGS:
        if kind is deque and value.maxlen is not None:
            raise TypeError("a deque would lose its maxlen")
        described = [describe(each) for each in value]
        inside = _inside({str(index): tag for index, (_, tag) in enumerate(described)})
        return [plain for plain, _ in described], _container(_CONTAINER_TAGS.get(kind, ""), inside)
    if isinstance(value, list | tuple):  # Only an annotation can rebuild a named tuple.
        return describe(list(value))
    if names := values.field_names(kind):
        return value, _describe_fields(value, names)
    return value, _SCALAR_TAGS.get(type(values.as_base(value)))


def _describe_dict(value: dict[Any, Any]) -> tuple[Any, Tag]:
    kind: Any = type(value)
    name = _CONTAINER_TAGS.get(kind, "")
    if kind is defaultdict:
        name = _DEFAULTDICT_TAGS.get(getattr(value, "default_factory", None), "")
    plain, items, keys = {}, {}, {}
    # A multi-value dict shows only the last of each key's values, so ask `dict` for all of them.
    for key, item in value.items() if name else dict.items(value):
        text, key_tag = _describe_key(key)
        keys[text] = key_tag
        plain[text], items[text] = describe(item)
    return plain, _container(name, _inside(items), _inside(keys))


def _describe_key(key: Any) -> tuple[str, Tag]:
    if type(key) is str:
        return key, None
    plain, tag = describe(key)
    encoded = values.encode(plain)
    if encoded.startswith(b'"'):
        return msgspec.json.decode(encoded), tag
    return encoded.decode(), tag or _JSON_KEY


def _describe_fields(value: Any, names: tuple[str, ...]) -> Tag:
    """Return tags for a dataclass's fields, which those annotated as `Any` or `dict` need."""
    if isinstance(value, Struct) and value.__struct_config__.array_like:
        return None
    keys = getattr(value, "__struct_encode_fields__", names)
    tags = [describe(getattr(value, name, None))[1] for name in names]
    return _container("", {key: tag for key, tag in zip(keys, tags, strict=True) if tag} or None)


def _inside(tags: dict[str, Tag]) -> Inside:
    first = next(iter(tags.values()), None)
    if all(tag == first for tag in tags.values()):
        return [first] if first else None
    return {key: tag for key, tag in tags.items() if tag}


def _container(name: str, items: Inside, keys: Inside = None) -> Tag:
    return Container(name, items, keys) if name or items or keys else None


def restore(data: Any, tag: Tag) -> Any:
    """The value that `describe` was given, from its decoded JSON and its tag."""
    if tag is None:
        return data
    if isinstance(tag, str):
        kind = _look_up(_SCALARS, tag)
        return kind(data) if issubclass(kind, PurePath) else msgspec.convert(data, kind)
    restored: Any
    if isinstance(data, dict):
        restored = {
            _restore_key(key, _tag_at(tag.keys, key)): restore(item, _tag_at(tag.items, key))
            for key, item in data.items()
        }
    elif isinstance(data, list):
        restored = [restore(item, _tag_at(tag.items, str(n))) for n, item in enumerate(data)]
    else:
        raise ValueError(f"a {type(data).__name__} has the tag of a container")
    return _look_up(_CONTAINERS, tag.type)(restored) if tag.type else restored


def _restore_key(text: str, tag: Tag) -> Any:
    if tag == _JSON_KEY:
        return msgspec.json.decode(text)
    return restore(msgspec.json.decode(text) if isinstance(tag, Container) else text, tag)


def _tag_at(inside: Inside, key: str) -> Tag:
    if not inside:
        return None
    return inside[0] if isinstance(inside, list) else inside.get(key)


def _look_up(table: dict[str, Any], name: str) -> Any:
    if name not in table:
        raise ValueError(f"this version of queuekit does not know the type {name[:40]!r}")
    return table[name]
