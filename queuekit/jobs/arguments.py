"""A handler's arguments as a payload: a JSON object by parameter name."""

import inspect
import typing
from collections import abc
from collections.abc import Callable, Mapping
from inspect import Parameter
from types import SimpleNamespace
from typing import Any

import msgspec
from msgspec.structs import asdict, astuple

from queuekit.errors import InvalidJob
from queuekit.jobs import values

_ANY_SEQUENCE = (abc.Sequence, abc.Collection)
_SIMPLE = (int, str, bool)


class Corrupt(Exception):
    """A payload that no version of the handler could read."""


class Mismatch(Exception):
    """A payload that is meant for another signature."""


class Arguments:
    def __init__(self, name: str, function: Callable[..., Any] | None) -> None:
        """Without a function, any names are taken, with values that are plain JSON."""
        self._name = name
        self._signature = inspect.signature(function) if function else None
        parameters = list(self._signature.parameters.values()) if self._signature else []
        self._unresolved: dict[str, Exception] = {}
        self._types = {p.name: _field_type(p, self._annotation(function, p)) for p in parameters}
        self._sequences = [
            n for n, t in self._types.items() if typing.get_origin(t) in _ANY_SEQUENCE
        ]
        self._positional = all(p.kind is Parameter.POSITIONAL_OR_KEYWORD for p in parameters)
        self._names = tuple(self._types)
        self._exact_types = tuple(self._types.values())
        simple = function and self._positional and all(t in _SIMPLE for t in self._exact_types)
        self._simple = msgspec.defstruct("Simple", self._names, gc=False) if simple else None
        """Takes the arguments of a handler whose types cannot change on the way."""
        struct = _struct([_field(p, self._types[p.name]) for p in parameters])
        try:
            decoder = msgspec.json.Decoder(
                struct if function else Any, dec_hook=values.decode_other
            )
        except (TypeError, NameError):
            raise self._bad_annotation() from None
        self._decode = decoder.decode

    def encode(self, args: tuple[Any, ...], kwargs: Mapping[str, Any], limit: int) -> bytes:
        """The payload, once it is sure that the handler will get these very values."""
        if self._simple:
            try:
                given = self._simple(*args, **kwargs)
                exact = tuple(map(type, astuple(given))) == self._exact_types
                if exact and len(payload := values.encode(given)) <= limit:
                    return payload
            except (TypeError, ValueError):  # a default is wanted, or there is something to explain
                pass
        return self._encode_and_compare(self._by_name(args, kwargs), limit)

    def _encode_and_compare(self, named: dict[str, Any], limit: int) -> bytes:
        try:
            payload = values.encode(named)
            check_size(self._name, payload, limit)
            decoded = self._decode(payload)
            arrived = asdict(decoded) if self._signature else decoded
            if not any(values.difference(value, arrived[name]) for name, value in named.items()):
                return payload
        except InvalidJob:
            raise
        except Exception:  # also from a type's own validation
            pass
        raise self._blame(named)

    def decode(self, payload: bytes) -> tuple[tuple[Any, ...], dict[str, Any]]:
        try:
            decoded = self._decode(payload)
        except Exception as error:  # also from a type's own validation
            raise _unreadable(payload, error) from None
        if self._positional:
            return astuple(decoded), {}
        assert self._signature
        bound = inspect.BoundArguments(self._signature, asdict(decoded))
        return bound.args, bound.kwargs

    def named(self, payload: bytes) -> dict[str, Any]:
        """The values that the handler will get, with its defaults."""
        try:
            return asdict(self._decode(payload))
        except Exception as error:
            raise _unreadable(payload, error) from None

    def return_type(self, function: Callable[..., Any]) -> Any:
        annotation = inspect.signature(function).return_annotation
        return self._annotation(
            function, Parameter("_", Parameter.POSITIONAL_ONLY, annotation=annotation)
        )

    def _by_name(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        if self._signature is None:
            return dict(kwargs)
        named = dict(zip(self._names, args, strict=False))
        if kwargs:
            named.update(kwargs)
        complete = len(named) == len(args) + len(kwargs) == len(self._names)
        if not (
            self._positional and complete and (not kwargs or named.keys() == self._types.keys())
        ):
            try:
                named = self._signature.bind(*args, **kwargs).arguments
            except TypeError as error:
                takes = ", ".join(self._names) or "no arguments"
                raise InvalidJob(f"{self._name}: {error}. It takes {takes}.") from None
        for name in self._sequences:
            if type(named.get(name)) is tuple:
                named[name] = list(named[name])
        return named

    def _blame(self, named: dict[str, Any]) -> InvalidJob:
        for name, value in named.items():
            if problem := _problem(value, self._types.get(name, Any)):
                if name in self._unresolved:
                    problem += (
                        f" Its annotation is not usable at run time ({self._unresolved[name]}): "
                        "import the type at the top of the module, outside `if TYPE_CHECKING`."
                    )
                return InvalidJob(f"{self._name}: argument {name!r} {problem}")
        return InvalidJob(f"{self._name}: the arguments must be named by strings.")

    def _annotation(self, function: Any, parameter: Parameter) -> Any:
        """A name that exists only for type checkers counts as no annotation."""
        if parameter.annotation is Parameter.empty:
            return Any
        holder = SimpleNamespace(__annotations__={"type": parameter.annotation})
        scope = getattr(inspect.unwrap(function), "__globals__", {})
        try:
            return typing.get_type_hints(holder, scope, include_extras=True)["type"]
        except (NameError, AttributeError, SyntaxError, TypeError) as error:
            self._unresolved[parameter.name] = error
            return Any

    def _bad_annotation(self) -> InvalidJob:
        for name, type_ in self._types.items():
            try:
                msgspec.json.Decoder(type_)
            except (TypeError, NameError) as error:
                return InvalidJob(
                    f"{self._name}: parameter {name!r} has a type that JSON cannot tell apart or "
                    f"rebuild ({error}). Annotate it with one type, or that type | None."
                )
        return InvalidJob(f"{self._name} has parameters that cannot be stored by name.")


def check_size(job: str, payload: bytes, limit: int) -> None:
    if len(payload) > limit:
        parts = msgspec.json.decode(payload, type=dict[str, msgspec.Raw])
        largest = max(parts, key=lambda name: len(parts[name]))
        raise InvalidJob(
            f"{job}: the arguments take {len(payload):,} bytes, over the limit of {limit:,}. Store "
            f"{largest!r} elsewhere and pass its key, or raise QUEUE_MAX_PAYLOAD_BYTES."
        )


def _problem(value: Any, type_: Any) -> str:
    try:
        values.refuse_row(value)
        arrived = msgspec.json.decode(
            values.encode(value), type=type_, dec_hook=values.decode_other
        )
        change = values.difference(value, arrived)
    except (RecursionError, values.TooDeep):
        return f"is nested deeper than {values.DEEPEST}, or contains itself. Flatten it."
    except msgspec.ValidationError as error:
        reason = str(error).partition("\n")[0]
        if "`null`" in reason and isinstance(value, float):
            return f"is {value}, which is not JSON. Pass None or a string."
        return f"does not fit its annotation: {reason}. Convert it, or change the annotation."
    except Exception as error:
        return f"cannot be stored: {error}. Pass plain data, such as an id to load it by."
    if "not JSON" in change:
        return f"cannot be stored: {change}. Pass None or a string."
    return change and f"would change: {change}. Annotate it with its type, or pass plain JSON data."


def _unreadable(payload: bytes, error: Exception) -> Exception:
    try:
        msgspec.json.decode(payload, type=dict[str, Any])
    except (ValueError, RecursionError) as damage:
        return Corrupt(f"Corrupt payload: {damage}")
    return Mismatch(f"The arguments do not fit this worker's handler: {error}")


def _field_type(parameter: Parameter, type_: Any) -> Any:
    if typing.get_origin(type_) is abc.Iterable:  # which msgspec does not know
        type_ = abc.Sequence[(*typing.get_args(type_), Any)[0]]  # type: ignore[misc]
    if parameter.kind is Parameter.VAR_POSITIONAL:
        return tuple[type_, ...]
    if parameter.kind is Parameter.VAR_KEYWORD:
        return dict[str, type_]
    return type_ | None if parameter.default is None and type_ is not Any else type_


def _field(parameter: Parameter, type_: Any) -> tuple[Any, ...]:
    default = {Parameter.VAR_POSITIONAL: (), Parameter.VAR_KEYWORD: {}}.get(  # type: ignore[call-overload]
        parameter.kind, parameter.default
    )
    if default is Parameter.empty:
        return parameter.name, type_
    return parameter.name, type_, msgspec.field(default_factory=lambda: default)


def _struct(fields: list[Any]) -> Any:
    return msgspec.defstruct("Arguments", fields, kw_only=True, forbid_unknown_fields=True)
