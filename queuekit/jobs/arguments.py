"""Turns a call into a payload and back, and refuses a call that would not arrive as it was made."""

from collections.abc import Callable, Collection, Mapping
from functools import cached_property
from inspect import Parameter
from types import NoneType
from typing import Any, NamedTuple, get_args

import msgspec
from msgspec import Raw
from msgspec.structs import asdict, astuple

from queuekit.errors import InvalidJob
from queuekit.jobs import annotations, checks, payloads, values
from queuekit.jobs.annotations import Annotation
from queuekit.jobs.codec import UNANNOTATED, Codec
from queuekit.jobs.decorators import declared_parameters, parameters_of
from queuekit.jobs.parameters import Parameters
from queuekit.jobs.payloads import Notes, check_size
from queuekit.jobs.placeholder import PREVIOUS
from queuekit.jobs.shortcuts import Shortcuts
from queuekit.jobs.tags import Tag

__all__ = ["Arguments", "Corrupt", "Mismatch", "Uses", "check_size"]

_SIMPLE = (int, str, bool)


class Corrupt(Exception):
    """A payload that no version of the handler could read."""


class Mismatch(Exception):
    """A payload that is meant for another signature."""


class Uses(NamedTuple):
    """What a job's options do with its arguments, besides passing them to the handler."""

    by_name: bool = False
    """Whether a template, an `on_failure` job or a secret depends on their names."""
    always_tagged: Collection[str] = ()
    """The arguments that always get a type tag, because an `on_failure` job takes them and has no
    annotation by which to rebuild them.
    """


class Arguments:
    """Encodes and decodes the arguments of one handler.

    `encode` and `decode` try their fastest way first, and fall back to slower, more general ones.
    `payloads.py` explains a payload's notes, and `tags.py` its type tags.
    """

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        parameters: Parameters | None = None,
        uses: Uses = Uses(),  # noqa: B008
    ) -> None:
        self._name, self._function, self._uses = name, function, uses
        self._parameters = parameters = parameters or parameters_of(function)
        each = parameters.by_name.values()
        self._annotations = {p.name: Annotation(p.annotation, parameters.scope) for p in each}
        types = {p.name: self._type(p) for p in each}
        self._codecs = {name: Codec(type_) for name, type_ in types.items()}
        self._sequences = [
            name
            for name in types.keys() - {parameters.var_positional}
            if annotations.takes_any_sequence(self._annotations[name].resolved)
        ]
        self._plain = all(
            annotations.is_plain(get_args(type_)[0] if name == parameters.var_positional else type_)
            for name, type_ in types.items()
        )
        has_one_kind = all(p.kind is Parameter.POSITIONAL_OR_KEYWORD for p in each)
        self._positional = has_one_kind and not parameters.observed
        self._exact_types = tuple(types.values())
        is_simple = self._positional and all(t in _SIMPLE for t in self._exact_types)
        self._simple = values.struct(list(types), gc=False) if is_simple else None
        """A struct for the arguments, if each is an int, a str or a bool. It is the fastest way."""
        self._shortcuts = Shortcuts(parameters, types)
        fields = [_field(p, types[p.name], p.name in parameters.required) for p in each]
        self._decode = _decoder(fields)
        """Reads a payload that has no notes, in one step, and fills in the defaults."""
        self._prefix = payloads.prefix(len(types))
        """How a decorated job's payload begins if every argument was given by position."""
        self._decode_in_full = _decoder(list(types.items())) if has_one_kind else None

    def encode(self, args: tuple[Any, ...], kwargs: Mapping[str, Any], limit: int) -> bytes:
        """Return the payload, after checking that the handler will get these same values."""
        if self._simple:
            try:
                given = self._simple(*args, **kwargs)
                exact = tuple(map(type, astuple(given))) == self._exact_types
                if exact and len(payload := values.encode(given)) <= limit:
                    return payload
            except (TypeError, ValueError, msgspec.DecodeError):
                # The call leaves out a default, or has an error that the code below will explain.
                pass
        if (quick := self._shortcuts.encode(args, kwargs)) and len(quick) <= limit:
            return quick
        named, count = self._bind(args, kwargs)
        measured = named
        if (rest := self._parameters.var_positional) in named:  # That tuple needs no tag.
            measured = named | {rest: list(named[rest])}
        meter = checks.measure(self._name, measured, limit)
        positional = count if self._parameters.observed and named else None
        if not (meter.has_dict_subclass or self._uses.always_tagged):
            try:
                payload = values.encode(named)
                stored = payload if positional is None else payloads.prefix(count) + payload[1:]
                if len(stored) > limit:
                    check_size(self._name, stored, limit)
                arrived = asdict(self._decode(payload))
                # With only JSON's own types on both sides, equal values also have the same types.
                if meter.is_plain and self._plain and named.items() <= arrived.items():
                    self._shortcuts.learn_to_encode(args, kwargs, named, arrived)
                    return stored
                if not any(map(values.difference, named.values(), map(arrived.get, named))):
                    return stored
            except InvalidJob:
                raise
            except Exception:  # The slower way below finds a tag that helps, or the reason.
                pass
        return self._encode_each(named, Notes(positional=positional), limit)

    def encode_with_previous(
        self, args: tuple[Any, ...], kwargs: Mapping[str, Any], limit: int
    ) -> tuple[bytes, tuple[str, ...]]:
        """Return the payload of a call that uses `PREVIOUS`, and the arguments that it fills."""
        named, count = self._bind(args, kwargs)
        gaps = tuple(name for name, value in named.items() if value is PREVIOUS)
        checks.measure(self._name, {n: v for n, v in named.items() if n not in gaps}, limit)
        positional = count if self._parameters.observed else None
        return self._encode_each(named, Notes(positional=positional), limit, gaps), gaps

    def decode(self, payload: bytes) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Return the positional and keyword arguments with which to call the handler."""
        try:
            if self._positional:
                return astuple(self._decode(payload)), {}
            if not self._parameters.observed:
                return self._parameters.call(asdict(self._decode(payload)), None)
            if self._decode_in_full and payload.startswith(self._prefix):
                return astuple(self._decode_in_full(b"{" + payload[len(self._prefix) :])), {}
        except Exception:  # It has notes, or does not fit.
            pass
        if found := self._shortcuts.decode(payload):
            given, positional = found
            return tuple(map(given.pop, positional)) if positional else (), given
        try:
            return self._parameters.call(*self._read(payload))
        except Mismatch as mismatch:
            return self._as_declared(payload, mismatch).decode(payload)

    def named(self, payload: bytes) -> dict[str, Any]:
        """Return the values that the handler will get, by name and with its defaults."""
        observed = self._parameters.observed
        if not observed or (self._decode_in_full and not self._parameters.optional):
            try:
                return asdict(
                    self._decode(payloads.without_count(payload) if observed else payload)
                )
            except Exception:  # It has notes, or does not fit.
                pass
        try:
            given = (self._shortcuts.decode(payload) or self._read(payload))[0]
        except Mismatch as mismatch:
            return self._as_declared(payload, mismatch).named(payload)
        found = self._parameters.defaults | given
        for name, empty in self._empty_variadics.items():
            found.setdefault(name, empty())
        return {name: found[name] for name in self._codecs if name in found}

    def _bind(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> tuple[dict[str, Any], int]:
        """Return the arguments by name, and how many of them were given by position."""
        parameters = self._parameters
        try:
            named, count = parameters.bind(args, kwargs)
        except TypeError as error:
            raise InvalidJob(f"{self._name}: {error}. It takes {parameters}.") from None
        if not parameters.positions_known and self._uses.by_name and self._is_shifted(named, args):
            raise InvalidJob(
                f"{self._name}: a decorator supplies or takes some of its arguments, so it cannot "
                "be told which parameters these are for. Its unique key, group, on_failure job or "
                "secrets depend on that. Pass the arguments by keyword."
            )
        for name in self._sequences:
            if type(named.get(name)) is tuple:
                named[name] = list(named[name])
        return named, count

    def _is_shifted(self, named: dict[str, Any], args: tuple[Any, ...]) -> bool:
        """Whether a decorator seems to add arguments to those of this call, or to take some."""
        positional, extra = self._parameters.positional, self._parameters.var_positional
        lacking = set(self._parameters.without_default).intersection(positional) - named.keys()
        misplaced = any(self._annotations[name].is_plain_class for name in positional[: len(args)])
        has_surplus = extra in named and extra not in self._empty_variadics
        return bool(args and lacking) or misplaced or has_surplus

    def _encode_each(
        self, named: dict[str, Any], notes: Notes, limit: int, gaps: Collection[str] = ()
    ) -> bytes:
        """Encode the arguments one by one, adding type tags where needed.

        `gaps` names those that are `PREVIOUS`, which get a placeholder.
        """
        encoded = {}
        for name, value in named.items():
            if name in gaps:
                encoded[name] = Raw(values.encode(repr(PREVIOUS)))
                continue
            try:
                encoded[name], tag = self._encode_one(name, value, self._codecs[name], limit)
            except InvalidJob as refusal:
                if name not in self._parameters.converted:
                    raise
                try:
                    encoded[name], tag = self._encode_one(name, value, UNANNOTATED, limit)
                except InvalidJob:
                    raise refusal from None
                notes.unannotated.append(name)
            if tag:
                notes.types[name] = tag
        payload = payloads.join(encoded, notes)
        check_size(self._name, payload, limit)
        return payload

    def _encode_one(self, name: str, value: Any, codec: Codec, limit: int) -> tuple[Raw, Tag]:
        try:
            raw, tag = codec.encode(value, name in self._uses.always_tagged)
        except Exception as error:
            raise self._refusal(name, checks.explain(error, value)) from None
        # A value that is too large is not worth decoding, since the whole call will be refused.
        if len(raw) <= limit and (problem := checks.problem(value, codec, Raw(raw), tag)):
            raise self._refusal(name, problem)
        return Raw(raw), tag

    def _refusal(self, name: str, problem: str) -> InvalidJob:
        if ignored := self._annotations[name].ignored:
            problem += f" {ignored}."
        if not self._parameters.positions_known:
            problem += " If a decorator supplies some of the arguments, pass the rest by keyword."
        return InvalidJob(f"{self._name}: argument {name!r} {problem}")

    def _read(self, payload: bytes) -> tuple[dict[str, Any], int | None]:
        """The arguments that were given, and how many of them were given by position."""
        try:
            encoded, notes = payloads.split(payload)
        except (ValueError, msgspec.DecodeError, RecursionError) as error:
            raise _unreadable(payload, str(error)) from None
        if unknown := [name for name in encoded if name not in self._codecs]:
            catch_all = self._parameters.var_keyword
            is_for_decorator = catch_all and catch_all not in self._empty_variadics
            if notes != Notes() or not is_for_decorator or catch_all in encoded:
                raise _unreadable(payload, f"Object contains unknown field `{unknown[0]}`")
            # It was dispatched by name, with keywords that a decorator may consume.
            encoded[catch_all] = Raw(values.encode({name: encoded.pop(name) for name in unknown}))
        for name in self._parameters.required:
            if name not in encoded:
                raise _unreadable(payload, f"Object missing required field `{name}`")
        given = {}
        for name, raw in encoded.items():
            codec = UNANNOTATED if name in notes.unannotated else self._codecs[name]
            try:
                given[name] = codec.decode(raw, notes.types.get(name))
            except Exception as error:  # A type's own validation can raise anything.
                reason, _, path = str(error).partition(" - at `$")
                raise _unreadable(payload, f"{reason} - at `$.{name}{path or '`'}") from None
        if not (notes.types or notes.unannotated):
            self._shortcuts.learn_to_decode(payload, given, notes.positional)
        return given, notes.positional

    def _as_declared(self, payload: bytes, mismatch: Mismatch) -> "Arguments":
        """Return a decoder that uses the innermost function's parameters, or raise `mismatch`.

        A producer without the job's code may have used those names instead of the wrapper's.
        """
        if self._parameters.inner_names and payloads.NOTES_KEY.encode() not in payload:
            return self._declared
        raise mismatch from None

    @cached_property
    def _declared(self) -> "Arguments":
        return Arguments(self._name, self._function, declared_parameters(self._function))

    @cached_property
    def _empty_variadics(self) -> dict[str, type]:
        """The function's own `*args` and `**kwargs`, and not those that stand for a decorator's."""
        own = declared_parameters(self._function)
        return {own.var_positional: tuple, own.var_keyword: dict}

    def _type(self, parameter: Parameter) -> Any:
        type_ = self._annotations[parameter.name].type
        if parameter.default is None:
            type_ = annotations.union([type_, NoneType])
        if parameter.name in self._parameters.converted and type_ is not Any:
            type_ = annotations.one_of([type_, Any])
        if parameter.kind is Parameter.VAR_POSITIONAL:
            return tuple[type_, ...]  # type: ignore[valid-type]
        if parameter.kind is Parameter.VAR_KEYWORD:
            return dict[str, type_]  # type: ignore[valid-type]
        return type_


def _unreadable(payload: bytes, reason: str) -> Exception:
    """Return `Corrupt` if the payload is not a JSON object, and otherwise `Mismatch`."""
    try:
        payloads.plain_arguments(payload)
    except (ValueError, msgspec.DecodeError, RecursionError) as damage:
        return Corrupt(f"Corrupt payload: {damage}")
    return Mismatch(f"The arguments do not fit this worker's handler: {reason}")


def _decoder(fields: list[Any]) -> Callable[[bytes], Any]:
    struct = values.struct(fields, kw_only=True, forbid_unknown_fields=True)
    return msgspec.json.Decoder(struct, dec_hook=values.decode_other).decode


def _field(parameter: Parameter, type_: Any, required: bool) -> tuple[Any, ...]:
    if required:
        return parameter.name, type_
    empty: dict[Any, Any] = {Parameter.VAR_POSITIONAL: (), Parameter.VAR_KEYWORD: {}}
    default = empty.get(parameter.kind, parameter.default)
    return parameter.name, type_, msgspec.field(default_factory=lambda: default)
