"""Loads the support for a framework once the program imports it.

If a release of the framework cannot be followed, the program's import still succeeds. It is the
dispatch that raises, because its job could otherwise run although its transaction rolls back.
"""

import re
import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple

from queuekit.errors import ConfigError
from queuekit.jobs import current_job
from queuekit.transactions.patching import Unsupported


class Framework(NamedTuple):
    name: str
    oldest: tuple[int, int]
    newest: str
    """Only for the error message. A newer release is still tried."""
    support: dict[str, str]
    """For each of the framework's modules, the module here that follows it."""
    in_use: Callable[[], bool]
    """False only if it cannot have a transaction open, although it has been imported."""


def _sqlalchemy_has_a_dialect() -> bool:
    """No engine can be made without loading a dialect, and importing SQLAlchemy loads none."""
    default = sys.modules["sqlalchemy.engine.default"]
    return any(
        each.__module__ != default.__name__ for each in default.DefaultDialect.__subclasses__()
    )


def _django_has_a_database() -> bool:
    settings = sys.modules["django.conf"].settings
    databases = settings.DATABASES.values() if settings.configured else ()
    return any(not each.get("ENGINE", "dummy").endswith("dummy") for each in databases)


_SQLALCHEMY = Framework(
    "SQLAlchemy",
    (2, 0),
    "2.1",
    {
        "sqlalchemy": "sqlalchemy_core",
        "sqlalchemy.orm": "sqlalchemy_orm",
        "sqlalchemy.ext.asyncio": "sqlalchemy_asyncio",
    },
    _sqlalchemy_has_a_dialect,
)
_DJANGO = Framework(
    "Django", (4, 2), "6.1", {"django.db.backends.base.base": "django"}, _django_has_a_database
)
STARLETTE = Framework(
    "Starlette", (0, 27), "1", {"starlette.applications": "starlette"}, _sqlalchemy_has_a_dialect
)
"""It is followed only in a program that uses SQLAlchemy."""

followed: set[str] = set()
"""The modules of frameworks whose support is in place."""
unsupported: dict[str, tuple[Framework, Exception]] = {}
"""By name, each framework that cannot be followed, with the reason."""
_awaited: dict[str, Framework] = {}


def follow_frameworks() -> None:
    follow(_SQLALCHEMY)
    follow(_DJANGO)
    current_job.completer = lambda: import_module(f"{__package__}.completing.completion")


def follow(framework: Framework) -> None:
    if later := [module for module in framework.support if module not in sys.modules]:
        _awaited.update(dict.fromkeys(later, framework))
        if not any(isinstance(finder, _Finder) for finder in sys.meta_path):
            sys.meta_path.insert(0, _Finder())
    _load(framework, [module for module in framework.support if module not in later])


def _load(framework: Framework, modules: list[str]) -> None:
    """Import the support for each of these modules, which checks its needs, and then patch."""
    if framework.name in unsupported:
        return
    try:
        if modules and _numbers(_version(framework)) < framework.oldest:
            raise Unsupported("it is too old")
        supports = [import_module(f"{__package__}.{framework.support[each]}") for each in modules]
        for support in supports:
            support.patches.apply()
    except Exception as error:
        unsupported[framework.name] = framework, error
    else:
        followed.update(modules)


def _version(framework: Framework) -> str:
    return str(getattr(sys.modules[framework.name.lower()], "__version__", ""))


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)))


def refuse_unsupported() -> None:
    """Raise if the program could have a transaction open that queuekit does not see."""
    for framework, error in list(unsupported.values()):
        try:
            in_use = framework.in_use()
        except Exception:  # this release differs in that too
            in_use = True
        if in_use:
            reason = error if isinstance(error, Unsupported) else repr(error)
            oldest = ".".join(map(str, framework.oldest))
            raise ConfigError(
                f"queuekit cannot follow transactions under {framework.name} {_version(framework)} "
                f"({reason}), so a job could run although its transaction rolls back. Use "
                f"{framework.name} {oldest} to {framework.newest} or a newer queuekit, or dispatch "
                "after the commit with .options(after_commit=False)."
            ) from error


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
        if framework := _awaited.pop(module.__name__, None):
            _load(framework, [module.__name__])
