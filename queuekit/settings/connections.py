"""The configured connections, each opened on first use."""

import atexit
import logging
import re
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from queuekit.contracts import Backend, ConnectionSettings
from queuekit.contracts.exporting import Unexportable
from queuekit.contracts.system import register_at_fork
from queuekit.errors import ConfigError, QueueError, without_password
from queuekit.settings import backends, default_file, django_database, project, sources
from queuekit.settings.history import read_history_settings

log = logging.getLogger("queuekit")

_CLIENT_OF = {"database": "engine", "redis": "redis"}


class Connection:
    """One backend, with the settings that the core applies to it."""

    def __init__(self, kind: str, settings: ConnectionSettings) -> None:
        self.kind = kind
        self.name = settings.name or kind
        self.lease = settings.lease
        self.max_attempts = settings.integer("QUEUE_MAX_ATTEMPTS", 3, 1)
        self.base_delay = settings.number("QUEUE_RETRY_BASE_DELAY_SECONDS", 5, 0)
        self.max_crashes = settings.integer("QUEUE_MAX_CRASHES", 3, 1)
        self.max_payload = settings.integer("QUEUE_MAX_PAYLOAD_BYTES", 1 << 20, 2, 1 << 28)
        self.history = read_history_settings(settings, kind)
        self.in_default_file = self._uses_django_database = False
        if self.name == "database" and not (settings.own("DATABASE_URL") or settings.clients):
            url = django_database.url()
            self.in_default_file, self._uses_django_database = url is None, url is not None
            url = url or default_file.url(settings.root)
            settings = replace(settings, values={**settings.values, "DATABASE_URL": url})
        self.settings = settings
        self.primary = self
        """The connection whose store holds this one's jobs.

        That is itself, except for `failover`.
        """
        self.fallbacks: list[Connection] = []
        self._backend: Backend | None = None
        if _stand_ins and kind != "failover":
            self.kind, self.in_default_file = "stand-in", False
            self._backend = _stand_ins[-1](self.name)

    @property
    def backend(self) -> Backend:
        return self._backend or self.open()

    def open(self) -> Backend:
        """Load the backend and check its settings, without I/O."""
        with _lock:
            self._backend = self._backend or self._open()
            return self._backend

    def _open(self) -> Backend:
        if self.kind == "sync":
            raise ConfigError(
                "The sync connection runs jobs where they are dispatched, so it has no store. "
                "Set QUEUE_CONNECTION to database or redis."
            )
        # Fallbacks are opened now, so that a wrong setting shows before an outage does.
        for fallback in self.fallbacks:
            fallback.open()
        if self.primary is not self:
            return self.primary.backend
        backend = backends.load(self.kind)
        self.check_default_file()
        if self.in_default_file:
            default_file.announce(self.settings.root, self.settings.values)
        if self._uses_django_database and (url := django_database.url()):
            # The URL is read again, because Django's test runner switches databases after it has
            # imported the application.
            values = {**self.settings.values, "DATABASE_URL": url}
            self.settings = replace(self.settings, values=values)
        elif self.name == "database" and (url := self.settings.own("DATABASE_URL")):
            values = {**self.settings.values, "DATABASE_URL": django_database.with_options(url)}
            if not self.settings.clients:
                return backend.from_settings(replace(self.settings, values=values))
        if engine := getattr(self.settings.clients.get("engine"), "sync_engine", None):
            # The backend cannot use an async engine's connections, so it makes ones like them.
            given = replace(self.settings, clients={"engine": engine})
            values = {**given.values, **_exported(backend.from_settings(given), given)}
            return backend.from_settings(replace(given, values=values, clients={}))
        return backend.from_settings(self.settings)

    def check_default_file(self) -> None:
        """Raise if jobs would go to the default SQLite file in a program that uses a server."""
        if any(each.in_default_file for each in (self.primary, *self.fallbacks)):
            default_file.refuse_beside_server()

    def close(self) -> None:
        if self._backend and self.primary is self:
            with suppress(QueueError):
                self._backend.close()


class Configuration:
    def __init__(self, values: dict[str, str], root: Path, clients: Mapping[str, object]) -> None:
        self.values = values
        self.root = root
        self._clients = clients
        self._connections: dict[str | None, Connection] = {}

    def connection(self, name: str | None = None) -> Connection:
        if name not in self._connections:
            with _lock:
                found = self._resolve(name or self.values.get("QUEUE_CONNECTION_NAME", "default"))
                if found.kind == "failover":
                    found.primary, *found.fallbacks = self._members(found.settings)
                    found.history = read_history_settings(found.settings, found.primary.kind)
                self._connections[name] = self._connections.setdefault(found.name, found)
        return self._connections[name]

    def connection_of(self, backend: Backend) -> Connection:
        """The connection that has opened this backend, or else the default one."""
        opened = (each for each in list(self._connections.values()) if each._backend is backend)
        return next(opened, None) or self.connection()

    def outbox(self) -> Connection | None:
        """The application's own database, if jobs for another store can wait there."""
        return self._outbox

    @cached_property
    def _outbox(self) -> Connection | None:
        plain = ConnectionSettings(self.values)
        demanded = plain.flag("QUEUE_OUTBOX", False)
        if not plain.flag("QUEUE_OUTBOX", True):
            return None
        database = self.connection("database")
        if not demanded and (database.in_default_file or "database" not in backends.installed()):
            return None
        try:
            if database.in_default_file:
                raise ConfigError("Set DATABASE_URL to the application's database.")
            database.open()
            return database
        except ConfigError as error:
            if demanded:
                raise ConfigError(f"QUEUE_OUTBOX is true, and there is none. {error}") from None
            log.warning("There is no outbox. %s Or set QUEUE_OUTBOX=false.", error)
            return None

    def outboxes(self, own: str | None = None) -> list[Connection]:
        """Return the connections in which jobs may be waiting to be relayed.

        They include the connection `own` if it is a database, because jobs with unique keys that
        are dispatched in a transaction wait in its outbox.
        """
        itself = [each for each in [self.connection(own).primary] if each.kind == "database"]
        keys = (re.fullmatch(r"QUEUE_(?:(\w+)_)?FAILOVER", key) for key in self.values)
        lists = [ConnectionSettings(self.values, (key[1] or "").lower()) for key in keys if key]
        fallbacks = [each for settings in lists for each in self._members(settings)[1:]]
        return list(dict.fromkeys(filter(None, (self.outbox(), *fallbacks, *itself))))

    def _members(self, settings: ConnectionSettings) -> list[Connection]:
        """Return the connections that a failover connection lists, with the primary first."""
        names = re.findall(r"""[^\s,;"'\[\]]+""", settings.text("QUEUE_FAILOVER"))
        if len(names) < 2 or any(self._resolve(n).kind in backends.BUILT_IN for n in names):
            rule = "must list two or more stores in order, such as redis,database"
            raise settings.invalid("QUEUE_FAILOVER", rule)
        members = [self.connection(name) for name in names]
        if len(set(members)) < len(members):
            raise settings.invalid("QUEUE_FAILOVER", "names one connection twice")
        return members

    def _resolve(self, typed: str) -> Connection:
        name = typed.strip().lower().replace("-", "_")
        plain = ConnectionSettings(self.values, "", self.root)
        named = replace(plain, name=name)
        defined = re.fullmatch(r"[a-z0-9_]{1,60}", name) and named.own("QUEUE_CONNECTION")
        if defined and not backends.exists(name):
            return Connection(self._kind(named), named)
        kind = self._kind(plain) if name == "default" else name
        if not backends.exists(kind):
            raise ConfigError(
                f"There is no connection {without_password(typed)!r}. Define it with "
                f"{without_password(named.key('QUEUE_CONNECTION'))}, or name a backend: "
                f"{backends.choices(kind)}"
            )
        clients = {key: own for key, own in self._clients.items() if key == _CLIENT_OF.get(kind)}
        return Connection(kind, replace(plain, clients=clients))

    def _kind(self, settings: ConnectionSettings) -> str:
        only_redis = self._clients.keys() == {"redis"}
        kind = (settings.own("QUEUE_CONNECTION") or ("redis" if only_redis else "database")).lower()
        if not backends.exists(kind):
            rule = f"must be one of {backends.choices(kind)}"
            raise ConfigError(str(settings.invalid("QUEUE_CONNECTION", rule))[:-1])
        return kind

    def export(self) -> dict[str, str]:
        """The settings as plain data, for a process that has not loaded the application."""
        values = {"QUEUE_CONNECTION": self._kind(ConnectionSettings(self.values)), **self.values}
        if "DATABASE_URL" not in values and (url := django_database.url()):
            values["DATABASE_URL"] = url
        elif url := values.get("DATABASE_URL"):
            values["DATABASE_URL"] = django_database.with_options(url)
        for kind, client in _CLIENT_OF.items():
            if client in self._clients:
                connection = self.connection(kind)
                values |= _exported(connection.backend, connection.settings)
        return {key: value for key, value in values.items() if value}

    def close(self) -> None:
        for connection in set(self._connections.values()):
            connection.close()


def _exported(backend: Backend, settings: ConnectionSettings) -> dict[str, str]:
    """Return the settings with which a backend connects as the application's own client does."""
    try:
        return backend.export_settings()  # type: ignore[attr-defined, no-any-return]
    except Unexportable as error:
        error.require_substitute(settings)
        return {}


_lock = threading.RLock()
_current: Configuration | None = None
configured: dict[str, str] = {}
clients: dict[str, object] = {}
callers: dict[tuple[str, str, int], None] = {}
"""The file, function and line of each call of `configure` so far, in order."""
_stand_ins: list[Callable[[str], Backend]] = []


def configuration() -> Configuration:
    global _current
    if _current is None:
        with _lock:
            root = project.find_root()
            _current = _current or Configuration(sources.read(root, configured), root, {**clients})
    return _current


def configure(*, engine: object = None, redis: object = None, **settings: object) -> None:
    """Set in code what the environment can, by its keys in any case: `redis_url="redis://..."`.

    `QUEUE_` may be left out, as in `connection="redis"`. `engine` takes a SQLAlchemy engine and
    `redis` a Redis client, which queuekit uses and never closes. Calls add up, and each makes
    queuekit read the environment again.
    """
    values = sources.from_code(settings)
    if isinstance(engine, str) or isinstance(redis, str):
        raise ConfigError(
            "engine= and redis= take a client. Give a URL as database_url or redis_url."
        )
    caller = sys._getframe(1)
    with _lock:
        callers[caller.f_code.co_filename, caller.f_code.co_name, caller.f_lineno] = None
        configured.update(values)
        for client, key, given in (
            ("engine", "DATABASE_URL", engine),
            ("redis", "REDIS_URL", redis),
        ):
            if given is not None:
                clients[client] = given
            elif key in values:
                clients.pop(client, None)
        adopt(None)


def adopt(new: Configuration | None) -> None:
    """Use this configuration from now on. None reads the sources again on next use."""
    global _current
    old, _current = _current, new
    if old:
        old.close()


@contextmanager
def stand_in(store_for: Callable[[str], Backend]) -> Iterator[None]:
    """Give every connection a test's store, by its name, whatever is configured meanwhile."""
    _stand_ins.append(store_for)
    adopt(None)
    try:
        yield
    finally:
        _stand_ins.remove(store_for)
        adopt(None)


def reset() -> None:
    """Forget every `configure()` call."""
    configured.clear()
    clients.clear()
    callers.clear()
    adopt(None)


def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()


register_at_fork(after_in_child=_after_fork)
atexit.register(lambda: _current.close() if _current else None)
