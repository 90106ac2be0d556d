"""Finds out what a decorator's wrapper does with its arguments, by reading the wrapper's source.

`functools.wraps` makes every wrapper look like the function inside it, also one that supplies an
argument or takes one away. What is found here decides which calls are refused at dispatch, and
under which names the arguments are stored. Whatever is not recognised counts as unknown, and then
the call is accepted and replayed as it was made.
"""

import ast
import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from keyword import iskeyword
from types import CodeType
from typing import Any

_READING_METHODS = ("copy", "items", "keys", "values")
_READING_CALLS = (
    *("print", "repr", "str", "format", "len", "dict", "sorted", "dumps"),
    *("debug", "info", "warning", "error", "exception", "log"),
)


@dataclass
class Forwarding:
    """How a wrapper calls the function inside it."""

    leading: list[str | None] = field(default_factory=list)
    """The arguments that it passes before `*args`.

    Each is the name of one of the wrapper's own parameters, or None for any other value.
    """
    fixed: dict[str, str | None] = field(default_factory=dict)
    """The keywords that it always passes, in the same form."""
    changed: set[str] = field(default_factory=set)
    """The keywords that it may add, replace or remove."""
    read: set[str] = field(default_factory=set)
    changes_any_keyword: bool = False
    reads_args: bool = False
    reads_kwargs: bool = False


def forwarding_of(
    wrapper: Any, inner: Callable[..., Any], given: Mapping[str, Any], names: tuple[str, str]
) -> Forwarding | None:
    """Return how a wrapper calls `inner`, or None if its source does not show that.

    `given` has the values of the wrapper's parameters that are known already, such as `self`.
    `names` are the wrapper's names for `*args` and `**kwargs`, each empty if it has none.
    """
    if (definition := _parse(wrapper.__code__, wrapper.__code__.co_filename)) is None:
        return None
    return _Reader(definition, inner, {**closure_of(wrapper), **given}, *names).read()


def annotations_of(wrapper: Any) -> dict[str, Any]:
    """Read a wrapper's own annotations from its source, as `functools.wraps` overwrites them."""
    definition = _parse(wrapper.__code__, wrapper.__code__.co_filename)
    if definition is None:
        return {}
    found = {}
    for node in (*definition.args.posonlyargs, *definition.args.args, *definition.args.kwonlyargs):
        if node.annotation:
            found[node.arg] = text = ast.unparse(node.annotation)
            with suppress(Exception):  # It may be defined later, or only for type checkers.
                found[node.arg] = eval(text, wrapper.__globals__)
    return found


def closure_of(function: Any) -> dict[str, Any]:
    """The variables that a function has captured, except those that have no value yet."""
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            found[name] = cell.cell_contents
        except ValueError:
            continue
    return found


@lru_cache(maxsize=256)
def _parse(code: CodeType, file: str) -> ast.FunctionDef | ast.AsyncFunctionDef | None:
    """Parse a function's source. `file` is a cache key, as code from two files can be equal."""
    try:
        source = inspect.getsource(code)
        node = ast.parse(f"if True:\n{source}" if source[:1].isspace() else source).body[0]
    except Exception:  # There is no source, or the file has changed since it was imported.
        return None
    node = node.body[0] if isinstance(node, ast.If) else node
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name == code.co_name:
        return node
    return None


class _Reader:
    def __init__(
        self,
        definition: ast.FunctionDef | ast.AsyncFunctionDef,
        inner: Callable[..., Any],
        known: Mapping[str, Any],
        args: str,
        kwargs: str,
    ) -> None:
        self._inner, self._known, self._args, self._kwargs = inner, known, args, kwargs
        self._nodes = [node for statement in definition.body for node in ast.walk(statement)]
        self._parents = {
            child: node for node in self._nodes for child in ast.iter_child_nodes(node)
        }
        self._assigned = {node.arg for node in self._nodes if isinstance(node, ast.arg)} | {
            node.id
            for node in self._nodes
            if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load)
        }
        self._found = Forwarding()

    def read(self) -> Forwarding | None:
        uses = [self._parents[node] for node in self._nodes if self._is_inner(node)]
        calls = [use for use in uses if isinstance(use, ast.Call) and self._is_inner(use.func)]
        handed_on = any(use not in calls and not isinstance(use, ast.Attribute) for use in uses)
        if not calls or handed_on or self._args in self._assigned or not self._read_calls(calls):
            return None
        for node in self._nodes:
            if isinstance(node, ast.Name) and node.id in (self._args, self._kwargs):
                use = self._parents[node]
                is_unpacked = isinstance(use, ast.Starred) or _is_unpacking(use)
                if is_unpacked and self._parents[use] in calls:
                    continue
                if node.id == self._args:
                    self._found.reads_args = True
                else:
                    self._read_use_of_kwargs(node, use)
        return self._found

    def _read_calls(self, calls: list[ast.Call]) -> bool:
        """Note what the calls pass, and return whether all pass the same positional arguments."""
        found, shapes, keywords = self._found, set(), []
        for call in calls:
            leading = list(call.args)
            if self._args:
                last = leading.pop() if leading else None
                if not (isinstance(last, ast.Starred) and self._name(last.value) == self._args):
                    return False
            if any(isinstance(each, ast.Starred) for each in leading):
                return False
            shapes.add(tuple(map(self._name, leading)))
            keywords.append({k.arg: self._name(k.value) for k in call.keywords if k.arg})
            unpacked = [self._name(k.value) for k in call.keywords if not k.arg]
            found.changes_any_keyword |= unpacked != ([self._kwargs] if self._kwargs else [])
        found.leading = list(next(iter(shapes)))
        found.fixed = {
            key: name for key, name in keywords[0].items() if all(key in each for each in keywords)
        }
        found.changed = {key for each in keywords for key in each} - found.fixed.keys()
        return len(shapes) == 1

    def _read_use_of_kwargs(self, node: ast.Name, use: ast.AST) -> None:
        found, outer = self._found, self._parents.get(use)
        found.reads_kwargs = True
        if isinstance(use, ast.Subscript) and use.value is node:
            self._note_key(use.slice, changes=not isinstance(use.ctx, ast.Load))
        elif isinstance(use, ast.Compare):
            self._note_key(use.left, changes=False)
        elif isinstance(use, ast.Attribute) and isinstance(outer, ast.Call) and outer.func is use:
            if use.attr in ("get", "pop", "setdefault") and outer.args:
                self._note_key(outer.args[0], changes=use.attr != "get")
            elif use.attr not in _READING_METHODS:
                found.changes_any_keyword = True
        elif isinstance(use, ast.Call):  # The function that it is given to could change it.
            called = getattr(use.func, "attr", None) or getattr(use.func, "id", None)
            found.changes_any_keyword |= called not in _READING_CALLS
        elif not (isinstance(use, ast.FormattedValue) or _is_unpacking(use)):
            found.changes_any_keyword = True

    def _note_key(self, node: ast.expr, *, changes: bool) -> None:
        if isinstance(key := self._value(node), str) and key.isidentifier() and not iskeyword(key):
            (self._found.changed if changes else self._found.read).add(key)
        elif changes:
            self._found.changes_any_keyword = True

    def _is_inner(self, node: ast.AST) -> bool:
        return self._value(node) is self._inner

    def _name(self, node: ast.AST) -> str | None:
        """Return the node's variable name, unless the wrapper assigns to that variable."""
        return node.id if isinstance(node, ast.Name) and node.id not in self._assigned else None

    def _value(self, node: ast.AST) -> Any:
        """The value of a constant, a captured variable or an attribute of one. Otherwise None."""
        if isinstance(node, ast.Constant):
            return node.value
        if isinstance(node, ast.Attribute) and (owner := self._value(node.value)) is not None:
            return inspect.getattr_static(owner, node.attr, None)
        return self._known.get(self._name(node) or "")


def _is_unpacking(node: ast.AST) -> bool:
    return isinstance(node, ast.keyword) and node.arg is None
