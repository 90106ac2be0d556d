"""Which server holds a key: the one server, a sentinel's primary, or a shard of a cluster."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from redis import ConnectionPool, Redis, RedisCluster, Sentinel
from redis.cluster import ClusterNode
from redis.connection import SSLConnection
from redis.exceptions import RedisError
from redis.sentinel import SentinelConnectionPool

from queuekit.errors import ConfigError
from queuekit_redis import exporting
from queuekit_redis.settings import Address, RedisSettings, listed

_ASK_SENTINELS_EVERY = 0.25


class Single:
    """One pool, which for Sentinel follows the primary."""

    def __init__(self, client: Redis, *, owned: bool) -> None:
        self._pool = client.connection_pool
        self._client = client  # It would close its pool if it were collected.
        self._owned = owned
        self._ask_again_at = 0.0
        self.allows_spares = owned and not isinstance(self._pool, SentinelConnectionPool)
        """Whether a connection may stay checked out. Sentinel's pool closes only idle ones."""
        options = self._pool.connection_kwargs
        self.database = int(options.get("db", 0))
        if isinstance(self._pool, SentinelConnectionPool):
            self.address = f"Redis primary {self._pool.service_name} (Sentinel)"
        else:
            place = options.get("path") or f"{options.get('host')}:{options.get('port', 6379)}"
            self.address = f"redis://{place}/{self.database}"

    def pool(self, key: bytes) -> ConnectionPool:
        if isinstance(self._pool, SentinelConnectionPool) and self._ask_again_at < time.monotonic():
            self._follow_primary(self._pool)
        return self._pool

    def _follow_primary(self, pool: Any) -> None:
        """Ask the sentinels which server is the primary now.

        A primary that has been replaced goes on taking writes until it is told, and then drops
        them.
        """
        if pool.master_address is None:
            return  # The first connection will ask the sentinels.
        began = time.monotonic()
        self._ask_again_at = began + _ASK_SENTINELS_EVERY
        with suppress(RedisError, OSError):  # The primary may outlive its sentinels.
            pool.get_master_address()  # This closes the connections to a former primary.
        # Sentinels that time out may take only a tenth of the caller's time.
        ended = time.monotonic()
        self._ask_again_at = ended + max(_ASK_SENTINELS_EVERY, 9 * (ended - began))

    def pools(self) -> list[ConnectionPool]:
        return [self._pool]

    def refresh(self) -> None:
        """Idle connections may lead to a server that is no longer the primary, or nowhere."""
        self._pool.disconnect(inuse_connections=False)

    def export(self) -> dict[str, str]:
        return exporting.of_pool(self._pool)

    def close(self) -> None:
        if self._owned:
            self._pool.disconnect()
            if isinstance(self._pool, SentinelConnectionPool):
                for sentinel in self._pool.sentinel_manager.sentinels:
                    sentinel.connection_pool.disconnect()


class Cluster:
    """redis-py keeps the map of the slots. It connects when it is built, so that is put off."""

    database = 0
    allows_spares = False

    def __init__(self, build: Callable[[], Any], seeds: list[Address], *, owned: bool) -> None:
        self._build = build
        self._seeds = seeds
        self._owned = owned
        self._client: Any = None
        self._stale = False
        self._lock = threading.Lock()
        self.address = f"Redis cluster at {listed(seeds)}"

    def _cluster(self) -> Any:
        if self._client is None or self._stale:
            with self._lock:
                if self._client is None:
                    self._client = self._build()
                elif self._stale:
                    self._client.nodes_manager.initialize()
                self._stale = False
        return self._client

    def pool(self, key: bytes) -> ConnectionPool:
        return self._pool_of(self._cluster().get_node_from_key(key))

    def pools(self) -> list[ConnectionPool]:
        return [self._pool_of(node) for node in self._cluster().get_primaries()]

    def _pool_of(self, node: ClusterNode) -> ConnectionPool:
        pool: ConnectionPool = self._client.get_redis_connection(node).connection_pool
        return pool

    def refresh(self) -> None:
        self._stale = True

    def export(self) -> dict[str, str]:
        return exporting.of_cluster(self._cluster(), self.pools()[0], self._seeds)

    def close(self) -> None:
        if self._owned and self._client is not None:
            # `close` alone leaves the sockets open in some releases of redis-py.
            for node in self._client.get_nodes():
                if node.redis_connection:
                    node.redis_connection.connection_pool.disconnect()
            self._client.close()


Topology = Single | Cluster


def from_settings(settings: RedisSettings) -> Topology:
    options = {k: v for k, v in settings.options.items() if k not in ("host", "port")}
    if settings.seeds:
        return Cluster(
            partial(_cluster_client, settings.seeds, options), settings.seeds, owned=True
        )
    if settings.sentinels:
        shared = {k: v for k, v in options.items() if k.startswith(("socket_", "ssl", "retry"))}
        shared["password"] = settings.sentinel_password
        sentinel: Any = Sentinel(settings.sentinels, sentinel_kwargs=shared)
        return Single(sentinel.master_for(settings.master, **options), owned=True)
    return Single(Redis(**settings.options), owned=True)


def _cluster_client(seeds: list[Address], options: dict[str, Any]) -> RedisCluster:
    """Older releases of `RedisCluster` silently drop TLS options, such as the check of the host
    name. So those go straight to each node's pool, whose class is used only with a `url`."""
    tls = {name: value for name, value in options.items() if name.startswith("ssl_")}
    pool_class = partial(ConnectionPool, connection_class=SSLConnection, **tls)
    return RedisCluster(
        url=f"redis://{listed(seeds[-1:])}",
        startup_nodes=[ClusterNode(*seed) for seed in seeds[:-1]],  # type: ignore[no-untyped-call]
        connection_pool_class=pool_class if options.get("ssl") else ConnectionPool,
        dynamic_startup_nodes=False,
        require_full_coverage=False,
        **{name: value for name, value in options.items() if name not in (*tls, "ssl", "db")},
    )


def from_client(client: object) -> Topology:
    if isinstance(client, RedisCluster):
        seeds = [(node.host, node.port) for node in client.get_nodes()]  # type: ignore[no-untyped-call]
        return Cluster(lambda: client, seeds, owned=False)
    if isinstance(client, Redis):
        return Single(client, owned=False)
    raise ConfigError(
        f"configure(redis=...) takes a redis.Redis or redis.RedisCluster, not "
        f"{type(client).__module__}.{type(client).__name__}. Async code needs no async client."
    )
