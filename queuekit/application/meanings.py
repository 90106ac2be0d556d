"""Works out which expressions stand for queuekit's decorators, without running any code.

It follows them through the project's own names: aliases, partials, functions that wrap them, and
classes or objects that have such a function as a method.
"""

import ast
from collections.abc import Iterator
from typing import Literal, NamedTuple


class Meaning(NamedTuple):
    """Which of queuekit's functions a value leads to."""

    function: str
    applies: Literal["when called", "to an argument", "as a decorator"]
    """What code must do with the value to apply that function. Decorating with it always does."""


Value = dict[str, Meaning]
"""What is known about an expression.

Its own meaning is under the key "", and those of its attributes are under keys such as ".task".
"""

Scope = dict[str, Value]
Function = ast.FunctionDef | ast.AsyncFunctionDef

_PASS_ON = ("partial", "partialmethod", "staticmethod", "classmethod")
_MOST_DOTS = 4


def function_value(node: Function, parameters: list[str], scope: Scope) -> Value:
    """Return what a function that the project defines means to its callers.

    If it returns a job or a decorator, or makes a job of its argument, calling it counts as a use.
    Any other, such as an app factory that adds a hook, counts only when used as a decorator.
    """
    value: Value = {}
    for inner in outside_functions(*node.body):
        match inner:
            case ast.Return(ast.expr() as returned):
                parts = evaluate(returned, scope)
                value |= {key: each for key, each in parts.items() if key}
                value |= _returning(returned, scope)
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name):
                value = as_decorator(scope.get(name, {}).get("")) | value
            case ast.Call(called, arguments) if found := _decorator(called, scope):
                value = as_decorator(found) | value
                if any(last_word(each) in parameters for each in arguments):
                    value[""] = found._replace(applies="when called")
    return value


def outside_functions(*nodes: ast.AST) -> Iterator[ast.AST]:
    """Yield these nodes and all below them, apart from what is inside a function."""
    waiting = list(reversed(nodes))
    while waiting:
        yield (node := waiting.pop())
        if not isinstance(node, Function | ast.Lambda):
            waiting += reversed(list(ast.iter_child_nodes(node)))


def as_decorator(meaning: Meaning | None) -> Value:
    """A value that counts only as a decorator, and not when it is called."""
    if not meaning or meaning.function == "configure":
        return {}
    return {"": meaning._replace(applies="as a decorator")}


def _returning(node: ast.expr, scope: Scope) -> Value:
    """The value of a function that returns this expression."""
    inner = (each for each in outside_functions(node) if isinstance(each, ast.expr))
    found = [_decorator(each, scope) for each in inner]
    if isinstance(node, ast.Name | ast.Lambda):  # It may be a job that the function has just made.
        found.append(evaluate(node, scope).get(""))
    meaning = next((each for each in found if each and each.function != "configure"), None)
    return {"": meaning._replace(applies="when called")} if meaning else {}


def _decorator(node: ast.expr, scope: Scope) -> Meaning | None:
    """Return an expression's meaning if calling it makes a job, a hook or a decorator of those."""
    meaning = evaluate(node, scope).get("")
    is_plain = meaning and meaning.function != "configure" and meaning.applies != "as a decorator"
    return meaning if is_plain else None


def evaluate(node: ast.expr, scope: Scope) -> Value:
    match node:
        case ast.Name(name):
            return scope.get(name, {})
        case ast.Attribute(owner, name):
            return attribute(evaluate(owner, scope), name)
        case ast.Lambda(_, body):
            return _returning(body, scope)
        case ast.IfExp(_, first, second) | ast.BoolOp(_, [first, second]):
            return evaluate(first, scope) | evaluate(second, scope)
        case ast.Call(called, [first, *_]) if last_word(called) in _PASS_ON:
            return evaluate(first, scope)
        case ast.Call(called, [_, second]) if last_word(called) == "cast":
            return evaluate(second, scope)
        case ast.Call(called, arguments, keywords):
            value = as_value({k.arg: evaluate(k.value, scope) for k in keywords if k.arg})
            value |= evaluate(called, scope)
            meaning = value.pop("", None)
            # Given only options, it returns a decorator. Given more, it may have made a job.
            if (
                meaning
                and _decorator(called, scope)
                and (meaning.function == "on" or not arguments)
            ):
                return value | {"": meaning._replace(applies="to an argument")}
            return value | as_decorator(meaning)
    return {}


def is_applied(meaning: Meaning, call: ast.Call) -> bool:
    """Whether this call uses the queuekit function that its callee leads to."""
    if meaning.applies == "as a decorator":
        # This is `decorator("option")(function)`.
        return isinstance(call.func, ast.Call) and bool(call.args)
    return meaning.applies == "when called" or bool(call.args)


def assign(target: ast.expr, value: Value, scope: Scope) -> None:
    match target:
        case ast.Name(name) if value or name not in scope:
            scope[name] = value
        case ast.Attribute(ast.Name(owner), name) if value:
            scope[owner] = scope.get(owner, {}) | as_value({name: value})


def as_value(names: Scope) -> Value:
    """Return the value of an object that has these names as attributes.

    The depth is limited, so that objects which refer to each other do not grow for ever.
    """
    return {
        f".{name}{key}": meaning
        for name, value in names.items()
        for key, meaning in value.items()
        if key.count(".") < _MOST_DOTS
    }


def attribute(value: Value, name: str) -> Value:
    size = len(name) + 1
    return {key[size:]: each for key, each in value.items() if f"{key}.".startswith(f".{name}.")}


def attributes(value: Value) -> set[str]:
    return {key.split(".")[1] for key in value if key}


def last_word(node: ast.expr) -> str:
    """The last word of a dotted name."""
    return node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", "")
