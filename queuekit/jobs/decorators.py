"""Works out which calls a function accepts, through its decorators and partial applications."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from inspect import Parameter
from types import FunctionType, MethodType
from typing import Any

from queuekit.jobs.forwarding import Forwarding, annotations_of, closure_of, forwarding_of
from queuekit.jobs.introspection import signature
from queuekit.jobs.parameters import POSITIONAL, VARIADIC, Parameters

_ANY_CALL = (
    Parameter("args", Parameter.VAR_POSITIONAL),
    Parameter("kwargs", Parameter.VAR_KEYWORD),
)
_READS_ONLY = Forwarding(reads_args=True, reads_kwargs=True)
_LIBRARIES = {
    "functools": _READS_ONLY,
    "asgiref": Forwarding(),
    "backoff": _READS_ONLY,
    "decorator": _READS_ONLY,
    "dependency_injector": replace(_READS_ONLY, changes_any_keyword=True),
    "pydantic": _READS_ONLY,
    "sentry_sdk": _READS_ONLY,
    "tenacity": _READS_ONLY,
}
"""Packages whose wrappers pass a call on through helpers, which `forwarding_of` cannot follow."""


def parameters_of(function: Any) -> Parameters:
    kind = type(function)  # A proxy would answer `isinstance` for the function inside it.
    if issubclass(kind, partial):
        return _applied(parameters_of(function.func), len(function.args), function.keywords)
    if kind is MethodType:
        return _applied(parameters_of(function.__func__), 1, {})
    if (inner := getattr(function, "__wrapped__", None)) is not None:
        return _with_inner_names(_decorated(function, inner), declared_parameters(inner))
    if kind is FunctionType and hasattr(function, "__signature__"):
        return _from_own_signature(function)
    if kind is not FunctionType and inspect.isfunction(kind.__call__):
        return _applied(parameters_of(kind.__call__), 1, {})
    return declared_parameters(function)


def declared_parameters(function: Callable[..., Any]) -> Parameters:
    """Return what `inspect` reports, which for a decorated function is the innermost signature."""
    try:
        declared = signature(function)
    except ValueError:  # Some functions that are written in C have no signature.
        declared = inspect.Signature(_ANY_CALL)
    scope = getattr(inspect.unwrap(function), "__globals__", {})
    return Parameters(declared.parameters, scope, declared.return_annotation)


def is_async(function: Any) -> bool:
    """Whether calling it is known to give a coroutine."""
    while issubclass(type(function), partial):
        function = function.func
    return any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))


def _applied(inner: Parameters, count: int, keywords: dict[str, Any]) -> Parameters:
    """Return the parameters that remain after `functools.partial`, or in a bound method."""
    left, by_keyword = [], False
    for parameter in inner.by_name.values():
        by_keyword |= parameter.name in keywords and parameter.kind in POSITIONAL
        if parameter.name in inner.positional[:count]:
            continue
        if parameter.name in keywords and parameter.kind not in VARIADIC:
            parameter = parameter.replace(default=keywords[parameter.name])
        if by_keyword and parameter.kind in POSITIONAL:
            parameter = parameter.replace(kind=Parameter.KEYWORD_ONLY)
        if not (by_keyword and parameter.kind is Parameter.VAR_POSITIONAL):
            left.append(parameter)
    return replace(inner, by_name=_by_name(left))


def _from_own_signature(wrapper: Any) -> Parameters:
    """Return the parameters of a wrapper that has set its own `__signature__`.

    The wrapper can still see whether an argument is passed by position or by keyword.
    """
    return replace(declared_parameters(wrapper), observed=True, reads_args=True)


def _with_inner_names(outer: Parameters, inner: Parameters) -> Parameters:
    """Note where a wrapper and its function use different names for the same position."""
    pairs = zip(outer.positional, inner.positional, strict=False)
    names = {
        own: its for own, its in pairs if own not in inner.by_name and its not in outer.by_name
    }
    return replace(outer, inner_names=names)


def _decorated(outer: Any, function: Callable[..., Any]) -> Parameters:
    """Return the parameters of the wrapper `outer`, which decorates `function`."""
    inner = parameters_of(function)
    if hasattr(outer, "__signature__"):
        declared = declared_parameters(outer).by_name
        if declared.keys() != declared_parameters(function).by_name.keys():
            return _from_own_signature(outer)
    own, forwarding = _read_wrapper(outer, function)
    if forwarding and (known := _forwarded(own, forwarding, inner)):
        return known
    # A wrapper that holds a parameter's name as a string probably looks for it in `kwargs`.
    constants = outer.__code__.co_consts if type(outer) is FunctionType else ()
    mentioned = inner.read_by_keyword.union(each for each in constants if isinstance(each, str))
    return replace(_unknown(own, inner), read_by_keyword=mentioned)


def _read_wrapper(
    outer: Any, inner: Callable[..., Any]
) -> tuple[list[Parameter], Forwarding | None]:
    """The wrapper's own parameters, and what it does with them."""
    is_function = type(outer) is FunctionType
    module = outer.__globals__.get("__name__", "") if is_function else type(outer).__module__
    package = str(module).partition(".")[0]
    if package == "decorator" and is_function and closure_of(outer).get("kwsyntax"):
        return [*_ANY_CALL], None  # With this option, it no longer binds a call to the signature.
    if package in _LIBRARIES:
        return [*_ANY_CALL], _LIBRARIES[package]
    # wrapt calls `wrapper(wrapped, instance, args, kwargs)`. If it renames this attribute, its
    # decorators merely count as unknown.
    if not is_function and type(wrapper := getattr(outer, "_self_wrapper", None)) is FunctionType:
        names = [parameter.name for parameter in _own_parameters(wrapper)]
        if len(names) != 4:
            return [*_ANY_CALL], None
        return [*_ANY_CALL], forwarding_of(wrapper, inner, {names[0]: inner}, (names[2], names[3]))
    wrapper = outer if is_function else type(outer).__call__
    if type(wrapper) is not FunctionType:
        return [*_ANY_CALL], None
    own, given = _own_parameters(wrapper), {}
    if not is_function and own and own[0].kind in POSITIONAL:
        given = {own.pop(0).name: outer}
    view = Parameters(_by_name(own), {})
    return own, forwarding_of(wrapper, inner, given, (view.var_positional, view.var_keyword))


def _own_parameters(function: Any) -> list[Parameter]:
    """Return a wrapper's real parameters, without what `functools.wraps` has copied onto it."""
    bare = FunctionType(function.__code__, {}, None, function.__defaults__, function.__closure__)
    bare.__kwdefaults__ = function.__kwdefaults__
    written = annotations_of(function)
    return [
        each.replace(annotation=written.get(name, each.empty))
        for name, each in signature(bare).parameters.items()
        # A generated wrapper, such as beartype's, keeps its own state in keywords like these.
        if not (name.startswith("__") and each.kind is each.KEYWORD_ONLY)
    ]


def _forwarded(
    own: list[Parameter], forwarding: Forwarding, inner: Parameters
) -> Parameters | None:
    """Return a wrapper's named parameters, and those that its `*args` and `**kwargs` reach.

    Returns None if two of them would get the same name.
    """
    if tuple(each.kind for each in own) == VARIADIC and forwarding == Forwarding():
        return inner
    by_position = dict(zip(forwarding.leading, inner.positional, strict=False))
    by_keyword = {name: keyword for keyword, name in forwarding.fixed.items()}
    named, renamed, converted = [], {}, set(forwarding.changed)
    for parameter in own:
        if parameter.kind not in VARIADIC:
            target = by_position.get(parameter.name) or by_keyword.get(parameter.name)
            if not target:
                converted.add(parameter.name)
            name = by_position.get(parameter.name, parameter.name)
            renamed[name] = parameter.name
            annotation = _annotation(inner, target or name, parameter)
            named.append(parameter.replace(name=name, annotation=annotation))
    if len(renamed) < len(named):
        return None
    reached = [each for each in _reached(own, forwarding, inner) if each.name not in renamed]
    parameters, optional = named + reached, inner.optional - renamed.keys()
    if any(each.kind is Parameter.VAR_KEYWORD for each in own):
        taken = {each.name for each in parameters}
        if not inner.var_keyword:  # Otherwise that takes the keywords that the wrapper consumes.
            consumed = sorted(forwarding.changed - taken)
            parameters += [Parameter(name, Parameter.KEYWORD_ONLY) for name in consumed]
        optional |= forwarding.changed - renamed.keys()
        if forwarding.changes_any_keyword:
            optional |= {each.name for each in reached}
            parameters = _with_catch_all(parameters, _ANY_CALL[1:])
    elif forwarding.changes_any_keyword:
        optional |= {each.name for each in reached}
    return replace(
        inner,
        by_name=_by_name(parameters),
        optional=optional,
        converted=inner.converted | converted,
        renamed={**inner.renamed, **renamed},
        observed=True,
        reads_args=inner.reads_args or forwarding.reads_args,
        read_by_keyword=inner.read_by_keyword | forwarding.read | forwarding.changed,
    )


def _reached(own: list[Parameter], forwarding: Forwarding, inner: Parameters) -> list[Parameter]:
    """The inner function's parameters that the wrapper leaves for its caller to give."""
    kinds = {each.kind for each in own}
    by_position, by_keyword = Parameter.VAR_POSITIONAL in kinds, Parameter.VAR_KEYWORD in kinds
    reached = []
    for parameter in _applied(inner, len(forwarding.leading), {}).by_name.values():
        kind = parameter.kind
        if parameter.name in forwarding.fixed:
            by_position &= kind not in POSITIONAL  # A later one would have to go through this.
            if by_keyword and parameter.name in forwarding.changed:
                reached.append(parameter.replace(kind=Parameter.KEYWORD_ONLY))
        elif kind is Parameter.POSITIONAL_OR_KEYWORD and by_position != by_keyword:
            only = Parameter.POSITIONAL_ONLY if by_position else Parameter.KEYWORD_ONLY
            reached.append(parameter.replace(kind=only))
        elif by_position if kind <= Parameter.VAR_POSITIONAL else by_keyword:
            reached.append(parameter)
    return reached


def _unknown(own: list[Parameter], inner: Parameters) -> Parameters:
    """Return parameters for a wrapper whose source could not be followed.

    They accept any call that the wrapper accepts, and name its arguments as well as they can.
    """
    variadic = [each for each in own if each.kind in VARIADIC]
    named = [
        p.replace(annotation=_annotation(inner, p.name, p)) for p in own if p.kind not in VARIADIC
    ]
    taken = {each.name for each in named}
    reached = [each for each in _reached(own, Forwarding(), inner) if each.name not in taken]
    parameters = _with_catch_all(named + reached, variadic)
    return replace(
        inner,
        by_name=_by_name(parameters),
        optional=frozenset(each.name for each in reached),
        converted=frozenset(each.name for each in parameters),
        renamed={name: keyword for name, keyword in inner.renamed.items() if name not in taken},
        observed=True,
        reads_args=True,
        positions_known=not any(each.kind is Parameter.VAR_POSITIONAL for each in own),
    )


def _with_catch_all(parameters: list[Parameter], wanted: Iterable[Parameter]) -> list[Parameter]:
    """Adds `*args` or `**kwargs` where there is none, under a name that is still free."""
    for catch_all in wanted:
        if all(each.kind is not catch_all.kind for each in parameters):
            name = catch_all.name
            while name in _by_name(parameters):
                name += "_"
            parameters = [*parameters, catch_all.replace(name=name)]
    return parameters


def _annotation(inner: Parameters, name: str, own: Parameter) -> Any:
    """Return the annotation of the inner function's parameter, or else that of the wrapper's."""
    parameter = inner.by_name.get(name)
    return (parameter if parameter and parameter.kind not in VARIADIC else own).annotation


def _by_name(parameters: Iterable[Parameter]) -> dict[str, Parameter]:
    return {each.name: each for each in parameters}
