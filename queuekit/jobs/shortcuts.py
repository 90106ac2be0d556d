"""Encodes and decodes a call quickly when one with the same spelling has been seen before.

A call's *spelling* is the types of its arguments, and which of them come by keyword. A program uses
only a few spellings for a job. The first call of each gets the full checks of `Arguments`, which
then records a shortcut here for the later ones.
"""

from collections.abc import Callable, Mapping
from types import NoneType
from typing import Any, TypedDict

import msgspec

from queuekit.jobs import payloads, values
from queuekit.jobs.parameters import Parameters

_UNCHANGING = frozenset({int, str, bool, NoneType})
"""If one value of such a type survives encoding, all do.

That is not so for floats, as NaN shows.
"""
_MOST_SPELLINGS = 64


class Shortcuts:
    def __init__(self, parameters: Parameters, types: Mapping[str, Any]) -> None:
        self._parameters, self._types = parameters, types
        self._writers: dict[tuple[Any, ...], tuple[bytes, Callable[..., Any]]] = {}
        self._readers: dict[tuple[Any, ...], tuple[Callable[[bytes], Any], tuple[str, ...]]] = {}

    def encode(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> bytes | None:
        """The payload, or None if there is no shortcut for this call."""
        if not self._writers or not (writer := self._writers.get(_spelling(args, kwargs))):
            return None
        prefix, struct = writer
        try:
            return prefix + values.encode(struct(*args, **kwargs))[1:]
        except ValueError:  # A string is not valid Unicode.
            return None

    def learn_to_encode(
        self,
        args: tuple[Any, ...],
        kwargs: Mapping[str, Any],
        named: Mapping[str, Any],
        arrived: Mapping[str, Any],
    ) -> None:
        """Record a shortcut for a call whose plain values have been seen to decode unchanged."""
        for name in named:  # An int may have arrived as a float.
            if type(arrived[name]) not in _UNCHANGING:
                return
        positional = self._parameters.positional[: len(args)]
        is_renamed = any(self._parameters.renamed.get(name, name) != name for name in named)
        is_direct = named.keys() == {*positional, *kwargs} and not (kwargs and is_renamed)
        is_exact = _UNCHANGING.issuperset(map(type, named.values()))
        if is_direct and is_exact and len(self._writers) < _MOST_SPELLINGS:
            prefix = payloads.prefix(len(args)) if self._parameters.observed and named else b"{"
            struct = values.struct(list(named), gc=False)
            self._writers[_spelling(args, kwargs)] = prefix, struct

    def decode(self, payload: bytes) -> tuple[dict[str, Any], tuple[str, ...]] | None:
        """Return the arguments by name and the names of the positional ones, or else None."""
        try:
            reader = self._readers.get(payloads.layout(payload))
            return reader and (reader[0](payload), reader[1])
        except Exception:  # It does not fit, and the full decoder will say why.
            return None

    def learn_to_decode(self, payload: bytes, given: Mapping[str, Any], count: int | None) -> None:
        """Record a shortcut for a decorated job's payload that has no note except `count`."""
        parameters = self._parameters
        is_variadic = parameters.var_positional in given or parameters.var_keyword in given
        if is_variadic or not parameters.observed:
            return
        args, by_keyword = parameters.call(given, count)
        positional = parameters.positional[: len(args)]
        if len(self._readers) < _MOST_SPELLINGS and (*given,) == (*positional, *by_keyword):
            # Unlike a struct, a TypedDict keeps the order in which the keywords were given.
            fields = TypedDict("fields", {name: self._types[name] for name in given})  # type: ignore[misc]
            decoder = msgspec.json.Decoder(fields, dec_hook=values.decode_other)
            self._readers[payloads.layout(payload)] = decoder.decode, positional


def _spelling(args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> tuple[Any, ...]:
    if kwargs:
        return (*map(type, args), *kwargs, *map(type, kwargs.values()))
    return tuple(map(type, args))
