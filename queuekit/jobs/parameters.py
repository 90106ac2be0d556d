"""The parameters that a job's callers see, and the mapping between a call and their names."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from inspect import Parameter
from typing import Any

POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


@dataclass(frozen=True)
class Parameters:
    by_name: Mapping[str, Parameter]
    """The parameters in order, by the names under which their arguments are stored."""
    scope: dict[str, Any] = field(repr=False)
    """The globals in which their annotations were written."""
    returns: Any = Parameter.empty
    """The return annotation."""
    optional: frozenset[str] = frozenset()
    """The parameters that a call may leave out although they have no default."""
    converted: frozenset[str] = frozenset()
    """The parameters whose values a decorator may convert, so their annotations may not apply."""
    renamed: Mapping[str, str] = field(default_factory=dict)
    """The keyword to use for each parameter that a decorator knows by another name."""
    inner_names: Mapping[str, str] = field(default_factory=dict)
    """For a decorator's own parameter, the function's parameter that it seems to stand for."""
    observed: bool = False
    """Whether a decorator can see if an argument came by position, by keyword or not at all."""
    reads_args: bool = False
    """Whether a decorator may look for an argument by its position."""
    read_by_keyword: frozenset[str] = frozenset()
    """The parameters that a decorator looks for in `**kwargs`."""
    positions_known: bool = True
    """False if a decorator may insert or remove positional arguments."""

    @cached_property
    def positional(self) -> tuple[str, ...]:
        return self._of_kind(*POSITIONAL)

    @cached_property
    def var_positional(self) -> str:
        return "".join(self._of_kind(Parameter.VAR_POSITIONAL))

    @cached_property
    def var_keyword(self) -> str:
        return "".join(self._of_kind(Parameter.VAR_KEYWORD))

    @cached_property
    def without_default(self) -> tuple[str, ...]:
        named = self._of_kind(*POSITIONAL, Parameter.KEYWORD_ONLY)
        return tuple(name for name in named if self.by_name[name].default is Parameter.empty)

    @cached_property
    def required(self) -> tuple[str, ...]:
        return tuple(name for name in self.without_default if name not in self.optional)

    @cached_property
    def defaults(self) -> dict[str, Any]:
        return {n: p.default for n, p in self.by_name.items() if p.default is not Parameter.empty}

    @cached_property
    def _positional_only(self) -> tuple[str, ...]:
        return self._of_kind(Parameter.POSITIONAL_ONLY)

    @cached_property
    def _by_keyword(self) -> dict[str, str]:
        names = self._of_kind(Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
        return {name: name for name in names} | {self.renamed.get(n, n): n for n in names}

    def _of_kind(self, *kinds: Any) -> tuple[str, ...]:
        return tuple(name for name, parameter in self.by_name.items() if parameter.kind in kinds)

    def bind(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> tuple[dict[str, Any], int]:
        """Return the arguments by name, and how many of them were given by position.

        Raises `TypeError` if the call does not fit.
        """
        named = dict(zip(self.positional, args, strict=False))
        if not self.positions_known and not named.keys().isdisjoint(kwargs):
            named = {}
        count = len(named)
        if len(args) > count:
            if not self.var_positional:
                raise TypeError("too many positional arguments")
            named[self.var_positional] = args[count:]
        for keyword, value in kwargs.items():
            if (name := self._by_keyword.get(keyword)) in named:
                raise TypeError(f"multiple values for argument {keyword!r}")
            if name:
                named[name] = value
            elif self.var_keyword:
                named.setdefault(self.var_keyword, {})[keyword] = value
            else:
                raise TypeError(f"got an unexpected keyword argument {keyword!r}")
        for name in self.required:
            if name not in named:
                raise TypeError(f"missing a required argument: {name!r}")
        if kwargs and not self.observed:  # Every spelling of a call gives the same payload.
            named = {name: named[name] for name in self.by_name if name in named}
        return named, count

    def call(
        self, given: Mapping[str, Any], count: int | None
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Turn named arguments back into `args` and `kwargs`, reversing `bind`.

        `count` is how many go by position, or None if the payload does not say.
        """
        left = dict(given) if self.observed else self.defaults | dict(given)
        if count is None or not self.observed:
            count = self._count_by_default()
        if left.get(self.var_positional) and (self.positions_known or count):
            count = len(self.positional)
        for index, name in enumerate(self._positional_only):
            if name in left:
                count = max(count, index + 1)
        args = []
        for name in self.positional[:count]:
            if name in left:
                args.append(left.pop(name))
            elif name in self.defaults and self._has_more_by_position(left):
                args.append(self.defaults[name])
            else:
                break
        args += left.pop(self.var_positional, ())
        more = left.pop(self.var_keyword, {})
        return tuple(args), {self.renamed.get(n, n): value for n, value in left.items()} | more

    def _has_more_by_position(self, left: Mapping[str, Any]) -> bool:
        """Whether a default must be passed, because a later argument needs its position."""
        return bool(left.get(self.var_positional) or left.keys() & self._positional_only)

    def _count_by_default(self) -> int:
        """Return how many arguments to pass by position, so that decorators find each of them."""
        if not self.observed:
            return len(self.positional)
        for index, name in enumerate(self.positional):
            if not self.reads_args or name in self.read_by_keyword:
                return index
        return len(self.positional)

    def __str__(self) -> str:
        return ", ".join(self.by_name) or "no arguments"
