"""Tells from a module's syntax what importing it would do with queuekit."""

import ast
import re
import warnings
from collections.abc import Callable

from queuekit.application.graph import joined
from queuekit.application.meanings import (
    Function,
    Meaning,
    Scope,
    Value,
    as_decorator,
    as_value,
    assign,
    attribute,
    attributes,
    evaluate,
    function_value,
    is_applied,
    last_word,
    outside_functions,
)

_TASK = Meaning("job", "to an argument")
_QUEUEKIT = {
    ".configure": Meaning("configure", "when called"),
    **{f".{name}": Meaning(name, "to an argument") for name in ("job", "middleware", "on")},
}
_LIBRARIES = {
    "queuekit": _QUEUEKIT,
    "django": {".tasks.task": _TASK, ".tasks.base.task": _TASK},
}
_MOST_PASSES = 5
_SELF = {"self", "cls"}
_DISPATCH = re.compile(r"a?(dispatch(_many|_by_name)?|enqueue)")


class Reading:
    """What one module does with queuekit. `exports_of` gives the value of a module it imports."""

    def __init__(self, file: str, source: bytes, exports_of: Callable[[str], Value]) -> None:
        self.file = file
        self.uses: set[str] = set()
        """Which of `job`, `middleware` and `on` it applies as it is imported."""
        self.last_use = 0
        """The last line of the last top-level statement that applies one of those, or `configure`.
        """
        self.configures: dict[ast.Call, str] = {}
        """Its calls of `configure`, each with where it is: in `<module>`, in `__main__` for an
        `if __name__ == "__main__":` block, or else in the function of that name."""
        self.dispatches = False
        """Whether it is seen to dispatch as it is imported."""
        self.has_main = False
        self.imported: set[str] = set()
        """The names that it has from `from ... import`."""
        self.tree = ast.Module([], [])
        self._exports_of = exports_of
        self._lines = source.splitlines()
        self._names: Scope = {}
        self._modules: set[str] = set()
        try:
            with warnings.catch_warnings(action="ignore"):
                self.tree = ast.parse(source)
            self._run_module()
        except (SyntaxError, ValueError, RecursionError):
            # A file that does not parse is imported if it seems to have jobs. The import then
            # reports the mistake, whereas skipping the file would silently lose its jobs.
            if re.search(rb"(?m)^(@[\w.]*\b(job|task|middleware|on)|[\w.]*configure\()", source):
                self.uses.add("job")

    def _run_module(self) -> None:
        for _ in range(_MOST_PASSES):  # A function may call one that is defined below it.
            before = self._own_decorators()
            for statement in self.tree.body:
                self._statement_end = statement.end_lineno or 0
                self._run(statement, self._names, "<module>")
            if self._own_decorators() == before:
                break

    def _own_decorators(self) -> list[str]:
        defined = (each for each in self.tree.body if isinstance(each, Function | ast.ClassDef))
        return [each.name for each in defined if self._names.get(each.name)]

    @property
    def exports(self) -> Value:
        """The module as a value. Only a package passes on the modules that it imports."""
        hidden = () if self.file.endswith("/__init__.py") else self._modules
        return as_value({name: self._names[name] for name in self._names.keys() - hidden})

    def _run(self, node: ast.AST, scope: Scope, place: str) -> None:
        """Follow the code in source order, binding its names and noting what it uses."""
        match node:
            case ast.Import() | ast.ImportFrom():
                self._import(node, scope)
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                scope[node.name] = self._define(node, scope, place, {})
            case ast.ClassDef():
                scope[node.name] = self._define_class(node, scope, place)
            case ast.If(test) if is_main(test) or last_word(test) == "TYPE_CHECKING":
                self.has_main |= is_main(test)
                guarded = dict(scope)
                for statement in node.body:
                    self._run(statement, guarded, "__main__")
                for statement in node.orelse:
                    self._run(statement, scope, place)
            case ast.BinOp() | ast.Lambda():
                pass  # The first can nest deeper than Python recurses, and the second does not run.
            case _:
                for child in ast.iter_child_nodes(node):
                    self._run(child, scope, place)
                self._after(node, scope, place)

    def _after(self, node: ast.AST, scope: Scope, place: str) -> None:
        match node:
            case ast.Assign(targets, value):
                for target in targets:
                    assign(target, evaluate(value, scope), scope)
            case ast.AnnAssign(target, _, ast.expr() as value):
                assign(target, evaluate(value, scope), scope)
            case ast.Call(called):
                self.dispatches |= place == "<module>" and bool(
                    _DISPATCH.fullmatch(last_word(called))
                )
                meaning = evaluate(called, scope).get("")
                if meaning and meaning.function == "configure":
                    self.configures[node] = place
                if meaning and is_applied(meaning, node):
                    self._use(meaning, place)

    def _use(self, meaning: Meaning | None, place: str) -> None:
        # Django calls an app's `ready` as it starts, so that counts as part of the import.
        if meaning and place in ("<module>", "ready"):
            self.uses |= {meaning.function} - {"configure"}
            self.last_use = max(self.last_use, self._statement_end)

    def _import(self, node: ast.Import | ast.ImportFrom, scope: Scope) -> None:
        for alias in node.names:
            name = alias.asname or alias.name.partition(".")[0]
            if isinstance(node, ast.Import):
                rest = "" if alias.asname else alias.name.removeprefix(name)
                value = {rest + key: each for key, each in self._module(alias.name).items()}
                value |= {} if alias.asname else self._module(name)
                self._modules.add(name)
            elif alias.name == "*":
                value = self._module(_origin(node))
                scope |= {word: attribute(value, word) for word in attributes(value)}
                continue
            elif value := self._module(joined(_origin(node), alias.name), exactly=True):
                # A package can also have a function with the name of one of its modules.
                value = value | attribute(self._module(_origin(node)), alias.name)
                self._modules.update([] if "" in value else [name])
            else:
                self.imported.add(name)
                value = attribute(self._module(_origin(node)), alias.name)
            scope[name] = scope.get(name, {}) | value  # Either branch of a `try` may be the one.

    def _module(self, name: str, *, exactly: bool = False) -> Value:
        """Return what is known about a module. With `exactly`, only a project's module counts."""
        top, _, rest = name.partition(".")
        if top not in _LIBRARIES:
            return self._exports_of(name)
        if exactly:
            return {}
        return attribute(_LIBRARIES[top], rest) if top == "django" and rest else _LIBRARIES[top]

    def _define(self, node: Function, scope: Scope, place: str, owner: Value) -> Value:
        """The value of a function. `owner` is that of its class, which a method may add to."""
        decorated = [evaluate(each, scope).get("") for each in node.decorator_list]
        for meaning in decorated:
            self._use(meaning, place)
        value: Value = {}
        if self._may_mention(node, scope | dict.fromkeys(_SELF, owner)):
            value = self._run_function(node, scope, owner)
        if meaning := next(filter(None, decorated), None):
            # It is a job or a hook now. A function that returns it is a factory of those.
            return {} if place == "<module>" else as_decorator(meaning)
        return value

    def _run_function(self, node: Function, scope: Scope, owner: Value) -> Value:
        parameters = [each.arg for each in ast.walk(node.args) if isinstance(each, ast.arg)]
        names = (each for each in outside_functions(*node.body) if isinstance(each, ast.Name))
        assigned = [each.id for each in names if isinstance(each.ctx, ast.Store)]
        local: Scope = scope | {name: {} for name in (*parameters, *assigned)}
        local |= dict.fromkeys(_SELF.intersection(parameters), owner)
        for statement in node.body:
            self._run(statement, local, node.name)
        for name in _SELF.intersection(parameters):
            owner |= local[name]
        return function_value(node, parameters, local)

    def _may_mention(self, node: Function, scope: Scope) -> bool:
        """Whether a function's text has an import or a name of interest. If not, it is skipped."""
        text = b"\n".join(self._lines[node.lineno - 1 : node.end_lineno])
        return b"import" in text or any(name.encode() in text for name in scope if scope[name])

    def _define_class(self, node: ast.ClassDef, scope: Scope, place: str) -> Value:
        value: Value = {}
        for base in node.bases:
            value |= evaluate(base, scope)
        self._use(value.get(".__init_subclass__"), place)
        for decorator in node.decorator_list:
            self._use(evaluate(decorator, scope).get(""), place)
        before = None
        while value != before:  # A method may call one that is defined below it.
            before, body = dict(value), dict(scope)
            for statement in node.body:
                if isinstance(statement, Function):
                    method = self._define(statement, scope, place, value)
                    value |= as_value({statement.name: method}) | value
                else:
                    self._run(statement, body, place)
            value |= as_value({n: v for n, v in body.items() if v is not scope.get(n)}) | value
        return value | as_decorator(value.get(".__call__") or value.get(".__init__"))


def _origin(node: ast.ImportFrom) -> str:
    return "." * node.level + (node.module or "")


def is_main(test: ast.expr) -> bool:
    match test:
        case ast.Compare(left, [ast.Eq()], [right]):
            return "__name__" in (last_word(left), last_word(right))
    return False
