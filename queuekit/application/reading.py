"""Tells from a module's syntax what importing it would do with queuekit."""

import ast
import re
import warnings
from collections.abc import Iterator

from queuekit.application.importing import Module

Exports = dict[str, str]
"""By dotted name, such as `shop.queue.mail_job`: which of queuekit's functions it stands for."""

_FUNCTIONS = ("job", "middleware", "on", "configure")
_DISPATCHES = ("dispatch", "dispatch_many", "dispatch_by_name", "enqueue")
_DJANGO_TASK = ("django.tasks.task", "django.tasks.base.task")


class Reading:
    """`uses` has the queuekit functions that run on import. Adds their aliases to `exports`."""

    def __init__(self, module: Module, source: bytes, exports: Exports) -> None:
        self.module = module
        self.uses: set[str] = set()
        self._exports = exports
        self._imported: dict[str, str] = {}
        self._dispatches = False
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(source)
        except (SyntaxError, ValueError, RecursionError):
            # Importing it reports the mistake, where skipping it would lose its jobs in silence.
            if b"queuekit" in source:
                found = re.findall(rb"(?m)^(?:@|\w*\.?(?=configure\())[\w.]*?(\w+)\b(?!\.)", source)
                self.uses = {name.decode() for name in found} & set(_FUNCTIONS)
            if b"django.tasks" in source and re.search(rb"(?m)^@[\w.]*task\b", source):
                self.uses.add("job")
            return
        for node in _run_on_import(tree):
            self._read(node)
        if self._dispatches and "job" not in self.uses:
            self.uses.clear()  # a producer's script, which would dispatch on every import

    def _read(self, node: ast.AST) -> None:
        match node:
            case ast.Import(names):
                self._imported |= {each.asname: each.name for each in names if each.asname}
            case ast.ImportFrom(module, names, level):
                origin = self._absolute(module, level)
                for each in names:
                    for name in _FUNCTIONS if each.name == "*" else [each.name]:
                        self._bind(each.asname or name, f"{origin}.{name}")
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, value):
                if value and (function := self._function(value)):
                    self._bind(name, f"queuekit.{function}")
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                self.uses.update(filter(None, map(self._function, node.decorator_list)))
            case ast.Call(called, arguments):
                self._dispatches |= _dotted(called).rpartition(".")[2] in _DISPATCHES
                function = self._function(called)
                if function == "configure" or (function and arguments):
                    self.uses.add(function)

    def _bind(self, name: str, dotted: str) -> None:
        self._imported[name] = dotted
        if function := self._meaning(dotted):
            self._exports[f"{self.module.name}.{name}"] = function

    def _function(self, node: ast.expr) -> str | None:
        """The queuekit function that this is, perhaps with its options already given."""
        if isinstance(node, ast.Call):
            if node.args and _dotted(node.func).endswith("partial"):
                return self._function(node.args[0])
            function = self._function(node.func)
            return function if function == "on" or not node.args else None
        first, dot, rest = _dotted(node).partition(".")
        return self._meaning(self._imported.get(first, first) + dot + rest)

    def _meaning(self, dotted: str) -> str | None:
        if dotted in _DJANGO_TASK:
            return "job"
        parts = dotted.split(".")
        if parts[0] == "queuekit" and parts[-1] in _FUNCTIONS:
            return parts[-1]
        return self._exports.get(dotted)

    def _absolute(self, module: str | None, level: int) -> str:
        parts = self.module.name.split(".")
        if self.module.file and self.module.file.name == "__init__.py":
            parts.append("__init__")
        return ".".join(filter(None, [*(parts[:-level] if level else []), module]))


def _run_on_import(node: ast.AST) -> Iterator[ast.AST]:
    """In source order. Django calls an app's `ready` as it starts, so that counts."""
    yield node
    children: list[ast.AST] = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
        if getattr(node, "name", "") != "ready":
            return
    elif isinstance(node, ast.If) and _never_on_import(node.test):
        children = list(node.orelse)
    elif isinstance(node, ast.BinOp):  # can nest deeper than Python recurses
        return
    for child in children:
        yield from _run_on_import(child)


def _never_on_import(test: ast.expr) -> bool:
    match test:
        case ast.Compare(left, [ast.Eq()], [right]):
            return "__name__" in (_dotted(left), _dotted(right))
    return _dotted(test).endswith("TYPE_CHECKING")


def _dotted(node: ast.expr) -> str:
    if isinstance(node, ast.Attribute):
        return f"{_dotted(node.value)}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""
