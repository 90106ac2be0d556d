"""Finds a backend's class by its entry point."""

from functools import cache

from queuekit.contracts import Backend
from queuekit.errors import ConfigError, suggestion

BUILT_IN = ("sync", "failover")
_PACKAGES = {"redis": "queuekit_redis", "database": "queuekit_sql"}
_OPERATIONS = [name for name in dir(Backend) if name[0] != "_" and name != "write_record"]
_LIKELY_MEANT = dict.fromkeys(
    ("sql", "db", "postgres", "postgresql", "mysql", "mariadb", "sqlite"), "database"
)


@cache
def installed() -> dict[str, str]:
    from importlib.metadata import entry_points

    return {point.name.lower(): point.value for point in entry_points(group="queuekit.backends")}


def exists(kind: str) -> bool:
    return kind in BUILT_IN or kind in _PACKAGES or kind in installed()


def choices(kind: str) -> str:
    """Return the end of an error message that lists the backends and suggests the nearest."""
    names = sorted({*BUILT_IN, *_PACKAGES, *installed()})
    return ", ".join(names) + "." + suggestion(_LIKELY_MEANT.get(kind, kind), names)


def load(kind: str) -> type[Backend]:
    from pkgutil import resolve_name

    if kind not in installed():
        package = _PACKAGES[kind]
        raise ConfigError(
            f"The {kind} connection needs the package {package.replace('_', '-')}, which is not "
            f"installed. From a clone of queuekit, run: pip install . ./{package}"
        )
    try:
        backend: type[Backend] = resolve_name(installed()[kind])
    except ImportError as error:
        raise ConfigError(f"The {kind} backend cannot load: {error}. Install it again.") from error
    # A subclass of the protocol inherits an empty body for each operation that it lacks.
    if missing := [
        name
        for name in _OPERATIONS
        if getattr(backend, name, None) in (None, getattr(Backend, name))
    ]:
        raise ConfigError(
            f"The {kind} backend is for another release of queuekit: it lacks "
            f"{', '.join(missing)}. Upgrade both together."
        )
    return backend
