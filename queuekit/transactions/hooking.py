"""Loads the support for a framework once the program imports it, and wraps its methods."""

import functools
import logging
import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any

log = logging.getLogger("queuekit")

_awaited: dict[str, str] = {}


def follow_frameworks() -> None:
    _after_import("sqlalchemy", "queuekit.transactions.sqlalchemy_core")
    _after_import("sqlalchemy.orm", "queuekit.transactions.sqlalchemy_orm")
    _after_import("django.db.backends.base.base", "queuekit.transactions.django")


def _after_import(framework: str, support: str) -> None:
    if framework in sys.modules:
        _load(framework, support)
        return
    if not any(isinstance(finder, _Finder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Finder())
    _awaited[framework] = support


def _load(framework: str, support: str) -> None:
    try:
        import_module(support)
    except Exception:  # the program's own import must still succeed
        log.exception(
            "Jobs will not follow the transactions of this version of %s. queuekit supports "
            "SQLAlchemy 2 and Django 4.2 or later.",
            framework.partition(".")[0],
        )


class _Finder:
    def __init__(self) -> None:
        self._finding: set[str] = set()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in _awaited or name in self._finding:
            return None
        from importlib.util import find_spec

        self._finding.add(name)
        try:
            spec: Any = find_spec(name)
        finally:
            self._finding.discard(name)
        if spec and spec.loader:
            spec.loader = _Loader(spec.loader)
        return spec


class _Loader:
    def __init__(self, real: Any) -> None:
        self._real = real

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._real
        self._real.exec_module(module)
        if support := _awaited.pop(module.__name__, None):
            _load(module.__name__, support)


def wraps(owner: type, name: str) -> Callable[[Any], Any]:
    """Put the decorated function in a method's place. The result is the method as it was."""
    original = getattr(owner, name)

    def replace(function: Any) -> Any:
        setattr(owner, name, functools.wraps(original)(function))
        return original

    return replace
