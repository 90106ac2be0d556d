"""Tells which stores a set of settings leads to, without connecting to any."""

import os
import re
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from queuekit.errors import QueueError, without_password
from queuekit.settings import backends, connections
from queuekit.settings.connections import Configuration, Connection

_STORE_KEY = re.compile(
    r"QUEUE_(\w+_)?(CONNECTION|CONNECTION_NAME|FAILOVER|PREFIX)|DATABASE_(\w+_)?URL"
    r"|REDIS_(\w+_)?(URL|HOST|PORT|DATABASE|CLUSTER_SEEDS|SENTINELS|SENTINEL_MASTER)"
)
_KEY_OF_CLIENT = {"engine": "DATABASE_URL", "redis": "REDIS_URL"}


def is_store_key(key: str) -> bool:
    """Whether this setting has a say in where jobs are kept."""
    return bool(_STORE_KEY.fullmatch(key))


@dataclass
class Snapshot:
    """What the running program has set so far, through `configure` and in its environment."""

    configured: dict[str, str]
    clients: dict[str, Any]
    environment: dict[str, str]

    @classmethod
    def take(cls) -> Self:
        return cls(dict(connections.configured), dict(connections.clients), dict(os.environ))

    @property
    def keys_set_in_code(self) -> set[str]:
        return {*self.configured, *(_KEY_OF_CLIENT[name] for name in self.clients)}

    def restore(self) -> None:
        """Undo every later `configure`, and every later change to a store's variables."""
        connections.configured.clear()
        connections.configured.update(self.configured)
        connections.clients.clear()
        connections.clients.update(self.clients)
        for key in filter(is_store_key, os.environ.keys() - self.environment.keys()):
            del os.environ[key]
        os.environ.update({k: v for k, v in self.environment.items() if is_store_key(k)})
        connections.adopt(None)


class Stores:
    """The stores of a configuration, for comparing with those of another."""

    def __init__(self, configuration: Configuration, clients: Mapping[str, Any]) -> None:
        self._root, self._values, self._clients = configuration.root, configuration.values, clients

    @classmethod
    def current(cls) -> Self:
        return cls(connections.configuration(), dict(connections.clients))

    def changed(self, values: Mapping[str, str]) -> "Stores":
        """The stores that there would be after a `configure` call with these values."""
        merged = {key: value for key, value in {**self._values, **values}.items() if value}
        kept = {k: v for k, v in self._clients.items() if _KEY_OF_CLIENT[k] not in values}
        return Stores(Configuration(merged, self._root, kept), kept)

    @cached_property
    def chosen(self) -> dict[str, object]:
        """The settings and clients that choose a store, by key."""
        values = {key: value for key, value in self._values.items() if is_store_key(key)}
        return values | {_KEY_OF_CLIENT[name]: client for name, client in self._clients.items()}

    @property
    def is_default_file(self) -> bool:
        """Whether nothing has chosen a store."""
        connection = self._connection("default")
        return bool(connection and connection.primary.in_default_file)

    def has(self, key: str) -> bool:
        """Whether this key is set, or another setting or a client takes its place."""
        if key == "DATABASE_URL":
            database = self._connection("database")
            return not (database and database.in_default_file)
        if key == "REDIS_URL":
            return any(each.startswith("REDIS_") for each in self.chosen)
        return key in self.chosen

    def difference(self, other: "Stores") -> tuple[str, str] | None:
        """The two addresses of the first connection that leads to another store in `other`.

        The database counts even where it is not the default connection, as it holds the outbox.
        """
        if self.chosen == other.chosen:
            return None
        both = (re.fullmatch(r"QUEUE_(\w+)_CONNECTION", key) for key in self.chosen)
        named = [key[1].lower() for key in both if key and key[0] in other.chosen]
        outbox = ["database"] if "database" in backends.installed() else []
        pairs = ((self.address(name), other.address(name)) for name in ["default", *outbox, *named])
        return next((pair for pair in pairs if pair[0] != pair[1]), None)

    def address(self, name: str = "default") -> str:
        """A description with no password, which is the same however the URL is spelt."""
        if not (connection := self._connection(name)):
            return "a connection that is not valid"
        if connection.kind == "sync":
            return "sync"
        return " and then ".join(map(_address, (connection.primary, *connection.fallbacks)))

    def _connection(self, name: str) -> Connection | None:
        try:
            configuration = Configuration(self._values, self._root, self._clients)
            return configuration.connection(None if name == "default" else name)
        except QueueError:
            return None


def _address(connection: Connection) -> str:
    settings = connection.settings
    if engine := settings.clients.get("engine"):
        url = engine.url.render_as_string(hide_password=False)  # type: ignore[attr-defined]
        settings = replace(settings, values={**settings.values, "DATABASE_URL": url}, clients={})
    try:
        with closing(backends.load(connection.kind).from_settings(settings)) as backend:
            address = backend.address
    except (QueueError, KeyError):  # Its driver may be missing here, and it still needs a name.
        url = settings.own("REDIS_URL" if connection.kind == "redis" else "DATABASE_URL")
        address = without_password(url or connection.kind)
    prefix = settings.text("QUEUE_PREFIX", "queuekit")
    return address if prefix == "queuekit" else f"{address} with the prefix {prefix}"
