"""Turns a parameter's annotation into a type that msgspec can build from JSON."""

import typing
from collections import abc
from enum import Enum
from inspect import Parameter
from types import NoneType, SimpleNamespace, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

import msgspec

from queuekit.jobs import models, values

_UNIONS = (Union, UnionType)
_CONTAINERS = (
    *(list, tuple, set, frozenset, dict),
    *(abc.Sequence, abc.MutableSequence, abc.Set, abc.MutableSet, abc.Mapping, abc.MutableMapping),
)


class Annotation:
    """An annotation in which each part that JSON can never build counts as `Any`."""

    def __init__(self, written: Any, scope: dict[str, Any]) -> None:
        self.ignored = ""
        """Why part of the annotation could not be used, if its author can fix that.

        Otherwise "".
        """
        self._aliases: list[Any] = []
        self._scope = scope
        self.resolved = self._resolve(written)
        try:
            self.type = self._usable(self.resolved)
            msgspec.json.Decoder(self.type)
        except (NameError, TypeError) as error:
            self.type = self._ignore(error)

    @property
    def is_plain_class(self) -> bool:
        """Whether it names a class that JSON can never build, such as a database session."""
        hint = self.resolved
        return self.type is Any and isinstance(hint, type) and hint not in (Any, object)

    def _resolve(self, written: Any) -> Any:
        if written is Parameter.empty:
            return Any
        holder = SimpleNamespace(__annotations__={"type": written})
        try:
            return typing.get_type_hints(holder, self._scope, include_extras=True)["type"]
        except Exception as error:
            return self._ignore(error)

    def _usable(self, hint: Any) -> Any:
        """Return the hint with `Any` in place of each part that cannot be built from JSON."""
        origin, parts = get_origin(hint), get_args(hint)
        if hint is Any or hint is Ellipsis:
            return hint
        if isinstance(hint, typing.NewType):
            return self._usable(hint.__supertype__)
        if isinstance(hint, TypeVar):
            bounds = hint.__constraints__ or (hint.__bound__ or Any,)
            return union([self._usable(self._resolve(each)) for each in bounds])
        if type(origin or hint).__name__ == "TypeAliasType":
            return self._alias(origin or hint, parts)
        if origin in _UNIONS:
            return union([self._usable(part) for part in parts])
        if origin is Literal and any(isinstance(part, Enum) for part in parts):
            # msgspec does not support a Literal of enum members.
            return union([self._usable(type(part)) for part in parts])
        if origin is Annotated:
            inner = self._usable(parts[0])
            constrained = Annotated[(inner, *parts[1:])]  # type: ignore[valid-type]
            return constrained if inner is not Any and _is_decodable(constrained) else inner
        if (origin or hint) in (abc.Iterable, abc.Collection):
            item: Any = self._usable(parts[0]) if parts else Any
            return one_of([list[item], tuple[item, ...], set[item], frozenset[item]])
        if origin in _CONTAINERS and parts:
            return origin[tuple(map(self._usable, parts))]
        return self._leaf(hint)

    def _alias(self, alias: Any, arguments: tuple[Any, ...]) -> Any:
        if alias in self._aliases:  # It refers to itself, as a type for any JSON value does.
            return Any
        self._aliases.append(alias)
        try:
            value = self._resolve(alias.__value__)
            if arguments:
                given = dict(zip(alias.__type_params__, arguments, strict=False))
                order = getattr(value, "__parameters__", ())
                value = value[tuple(map(given.get, order))] if order else given.get(value, value)
            return self._usable(value)
        except (NameError, TypeError) as error:
            return self._ignore(error)
        finally:
            self._aliases.pop()

    def _leaf(self, hint: Any) -> Any:
        from msgspec.inspect import CustomType, type_info

        # It is a SQLAlchemy model.
        if isinstance(hint, type) and hasattr(hint, "_sa_class_manager"):
            return Any
        try:
            if not isinstance(type_info(hint), CustomType):
                return hint
        except Exception as error:
            return self._ignore(error) if isinstance(get_origin(hint) or hint, type) else Any
        return hint if models.is_model(hint) or values.is_built_by_call(hint) else Any

    def _ignore(self, error: Exception) -> Any:
        """Note why a part of the annotation is ignored, and return `Any` to use instead."""
        self.ignored = f"Its annotation is not usable at run time ({error})"
        if isinstance(error, NameError):
            self.ignored += ": import the type at the top of the module, outside `if TYPE_CHECKING`"
        return Any


def union(members: list[Any]) -> Any:
    if Any in members:
        return Any
    joined = Union[tuple(members)]  # type: ignore[valid-type]  # noqa: UP007
    return joined if _is_decodable(joined) else one_of(members)


def one_of(members: list[Any]) -> Any:
    """Return a type that is decoded as whichever member fits the stored value."""
    flat = [each for member in members for each in _members(member)]
    return values.OneOf("OneOf", (), {"members": tuple(flat)})


def _members(hint: Any) -> tuple[Any, ...]:
    if type(hint) is values.OneOf:
        return hint.members
    return get_args(hint) if get_origin(hint) in _UNIONS else (hint,)


def takes_any_sequence(hint: Any) -> bool:
    kinds = (abc.Sequence, abc.Collection, abc.Iterable)
    return any((get_origin(member) or member) in kinds for member in _members(hint))


def is_plain(type_: Any) -> bool:
    """Whether it is made only of JSON's own types, so that decoding builds no other."""
    if get_origin(type_) in (list, dict, *_UNIONS):
        return all(map(is_plain, get_args(type_)))
    return type_ in (Any, int, str, float, bool, NoneType, list, dict)


def _is_decodable(type_: Any) -> bool:
    try:
        msgspec.json.Decoder(type_)
    except TypeError:
        return False
    return True
