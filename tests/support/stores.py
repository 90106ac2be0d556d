"""The stores that a test can run on."""

import secrets
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial

from tests.servers import (
    MySQL,
    PgBouncer,
    Postgres,
    Proxy,
    Redis,
    RedisCluster,
    RedisSentinel,
    Server,
    SQLite,
)

_SERVERS = {
    "redis": Redis,
    "sqlite": SQLite,
    "postgres": Postgres,
    "mariadb": MySQL,
    "cluster": RedisCluster,
    "sentinel": RedisSentinel,
    "pgbouncer": PgBouncer,
    "mysql57": partial(MySQL, build="mysql57"),
    "mysql84": partial(MySQL, build="mysql84"),
    "redis62": partial(Redis, build="redis62"),
    "redis8": partial(Redis, build="redis8"),
    "valkey": partial(Redis, build="valkey"),
    "postgres18": partial(Postgres, build="postgres18"),
}

DEFAULT = ("redis", "sqlite", "postgres", "mariadb")
BASIC = (*DEFAULT, "postgres-plain", "mariadb-plain")
EXTRA = tuple(name for name in _SERVERS if name not in DEFAULT)


@dataclass(frozen=True)
class Store:
    """One test's empty queue on a server."""

    name: str
    server: Server
    env: dict[str, str]

    @classmethod
    def on(cls, server: Server, name: str) -> "Store":
        env = server.env | {"QUEUE_PREFIX": f"qk_{secrets.token_hex(6)}"}
        if name.endswith("-plain"):
            env["QUEUE_SKIP_LOCKED"] = "false"
        return cls(name, server, env)

    @property
    def kind(self) -> str:
        return self.server.kind

    @property
    def prefix(self) -> str:
        return self.env["QUEUE_PREFIX"]

    def proxy(self) -> Proxy:
        """Use in a `with`; its `env` reaches this same queue through the proxy."""
        return Proxy(self.server, self.env)


def server_name(store: str) -> str:
    return store.removesuffix("-plain")


def new_server(store: str, *, durable: bool = False) -> Server:
    """A server that has not started. A durable one keeps every write through `kill`."""
    make = _SERVERS[server_name(store)]
    if durable and getattr(make, "func", make).kind == "redis":
        return make(durable=True, fsync_always=True)
    return make(durable=durable)


def expand(names: Iterable[str], extra: Sequence[str]) -> list[str]:
    """The stores that a `stores` marker means, given the extra servers of this run."""
    groups = {name: [name] for name in (*BASIC, *EXTRA)}
    groups |= {"default": DEFAULT, "basic": BASIC, "all": [*BASIC, *extra]}
    if unknown := set(names) - set(groups):
        raise ValueError(f"unknown stores {sorted(unknown)}; choose from {', '.join(groups)}")
    return list(dict.fromkeys(store for name in names for store in groups[name]))
