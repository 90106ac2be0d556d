"""Decides whether a second function with a job's name is that job again, or another one.

A worker finds a function only by its name, so two functions must never share one. But the same
definition does run twice: when a module is reloaded, in an application factory, and in tests.
"""

import inspect
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import date, time, timedelta
from enum import Enum
from functools import partial
from itertools import islice
from numbers import Number
from pathlib import PurePath
from types import CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any, Literal, NamedTuple
from uuid import UUID

from queuekit.jobs.forwarding import closure_of

Verdict = Literal["same", "replaces", "conflict"]
"""After "same", the earlier job can still be dispatched. After "replaces", it cannot."""

_VALUES = (str, bytes, Number, type(None), Enum, PurePath, UUID, date, time, timedelta, ModuleType)
_MOST_MEMBERS = 100


class _Component(NamedTuple):
    """Something that decides what a function does: its code, a default or a captured variable."""

    thing: Any
    summary: Any
    """A value that is equal for things that look alike. It is taken now, as they may change."""
    is_value: bool = True
    """Whether things with equal summaries are interchangeable, which objects with state are not."""


class Definition:
    """What a function was made of when `@job` marked it, and where that happened."""

    def __init__(self, function: Callable[..., Any], schedule: object) -> None:
        self._function, self._schedule = function, schedule
        self._components = list(_components_of(function, set()))
        frames = list(_frames_to_module())
        self._module_code = frames[-1].f_code if frames[-1].f_code.co_name == "<module>" else None
        self._module_name = frames[-1].f_globals.get("__name__")
        self.is_at_top_level = self._module_code is not None and all(
            frame.f_globals.get("__name__", "").startswith("queuekit.") for frame in frames[:-1]
        )
        """Whether `@job` was applied directly in a module.

        If a helper function applied it, the helper may rightly return an object of its own instead
        of the job.
        """
        self._test = _running_test(frames)
        enclosing, local, _ = getattr(function, "__qualname__", "").rpartition(".<locals>.")
        self._is_local = bool(local) or not hasattr(function, "__qualname__")
        self._is_in_enclosing_call = any(frame.f_code.co_qualname == enclosing for frame in frames)

    def compare(self, earlier: "Definition") -> Verdict:
        if self._is_reload_of(earlier):
            return "same"
        pairs = list(zip(self._components, earlier._components, strict=False))
        differing = [(new, old) for new, old in pairs if new.thing is not old.thing]
        alike = len(self._components) == len(earlier._components) and all(
            new.summary == old.summary for new, old in differing
        )
        is_same = alike and all(new.is_value for new, _ in differing)
        if self._test != earlier._test and (self._is_local or is_same):
            return "same" if is_same else "replaces"
        if is_same and earlier._schedule in (None, self._schedule):
            return "same"
        # An application factory makes the function again, around new objects of the same kinds.
        # Nothing dispatches a scheduled job by hand, so replacing one would go unnoticed.
        is_rebuilt = alike and self._is_in_enclosing_call and not earlier._schedule
        return "replaces" if is_rebuilt else "conflict"

    def _is_reload_of(self, earlier: "Definition") -> bool:
        """Whether the two were made by different runs of the same module."""
        new, old = self._module_code, earlier._module_code
        if new is None or old is None or new is old:
            return False
        if os.path.isfile(new.co_filename):
            return os.path.realpath(new.co_filename) == os.path.realpath(old.co_filename)
        # At a prompt or in a notebook, each statement is a run of its own.
        return self._module_name == earlier._module_name and not self._is_local

    def __str__(self) -> str:
        code = getattr(inspect.unwrap(self._function), "__code__", None)
        place = f" ({code.co_filename}, line {code.co_firstlineno})" if code else ""
        return label_of(self._function) + place


def label_of(function: Any) -> str:
    """How messages refer to a callable, which need not have a name."""
    return str(getattr(function, "__name__", type(function).__name__))


def is_in_class(function: Any) -> bool:
    """Whether its `def` is directly in the body of a class."""
    owner = getattr(function, "__qualname__", "").rpartition(".")[0]
    return bool(owner) and not owner.endswith("<locals>")


def is_wrapped(job: object, function: Any) -> bool:
    """Whether the function's name, in its module, stands for a decorator around its job."""
    module = sys.modules.get(getattr(function, "__module__", ""))
    found = getattr(module, "__dict__", {}).get(getattr(function, "__qualname__", None))
    if found is None or found is function or type(found) is type(job):
        return False
    if any(base.__module__ == "unittest.mock" for base in type(found).__mro__):
        return False  # A test is spying on the job.
    return any(each.thing is job for each in list(_components_of(found, set())))


def _components_of(thing: Any, seen: set[int]) -> Iterator[_Component]:
    """The thing itself, and then the code, defaults and captured variables inside it."""
    kind: Any = type(thing)
    if issubclass(kind, _VALUES):
        yield _Component(thing, (kind, thing))
        return
    if id(thing) in seen:
        yield _Component(thing, "seen already")
        return
    seen.add(id(thing))
    inside: list[Any] = []
    if kind is FunctionType:
        yield _Component(thing, (thing.__qualname__, *_code_summary(thing.__code__)))
        keyword_defaults = thing.__kwdefaults__ or {}
        inside = [*(thing.__defaults__ or ()), *keyword_defaults.values()]
        inside += (captured := closure_of(thing)).values()
        if len(captured) < len(thing.__closure__ or ()):
            yield _Component(thing, "a variable that has no value yet", is_value=False)
    elif kind is MethodType:
        inside = [thing.__func__, thing.__self__]
    elif kind is partial:
        inside = [thing.func, thing.args, *thing.keywords.items()]
    elif kind is tuple and len(thing) <= _MOST_MEMBERS:
        yield _Component(thing, (kind, len(thing)))
        inside = list(thing)
    elif issubclass(kind, type):
        yield _Component(thing, (thing.__module__, thing.__qualname__), is_value=False)
    else:
        yield _Component(thing, (kind.__qualname__, _plain_members(thing)), is_value=False)
        inside = _functions_in(thing)
    for each in inside:
        yield from _components_of(each, seen)


def _code_summary(code: CodeType) -> tuple[str, CodeType]:
    file = code.co_filename
    return file if file.startswith("<") else os.path.realpath(file), code


def _members(thing: Any) -> list[tuple[Any, Any]]:
    """Return an object's items or attributes, without triggering a lazy object or a proxy."""
    kind = type(thing)
    if issubclass(kind, dict):
        return list(islice(dict.items(thing), _MOST_MEMBERS))
    if kind in (list, tuple):
        return list(enumerate(thing[:_MOST_MEMBERS]))
    with suppress(AttributeError, TypeError):
        return _members(object.__getattribute__(thing, "__dict__"))
    return []


def _plain_members(thing: Any) -> list[tuple[Any, Any]]:
    return [pair for pair in _members(thing) if all(issubclass(type(x), _VALUES) for x in pair)]


def _functions_in(thing: Any) -> list[Any]:
    """Return the functions that a callable object wraps, if it is a decorator."""
    if not callable(thing):
        return []
    with suppress(Exception):
        return [object.__getattribute__(thing, "__wrapped__")]
    return [member for _, member in _members(thing) if callable(member)]


def _frames_to_module() -> Iterator[FrameType]:
    """The running calls, from the innermost to the top level of the module that made them."""
    frame = inspect.currentframe()
    while frame:
        yield frame
        frame = None if frame.f_code.co_name == "<module>" else frame.f_back


def _running_test(frames: list[FrameType]) -> object:
    """Something that differs from one test to the next, under pytest or unittest."""
    if test := os.environ.get("PYTEST_CURRENT_TEST"):
        return test.rpartition(" ")[0]  # The last word is the test's phase.
    for frame in frames:
        if frame.f_code.co_qualname == "TestCase.run" and "self" in frame.f_locals:
            return str(frame.f_locals["self"])
    return None
