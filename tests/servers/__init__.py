"""Throwaway servers on free loopback ports, for the tests and the benchmarks."""

from .binaries import BUILDS, ServerMissing
from .cluster import RedisCluster
from .mysql import MySQL
from .pgbouncer import PgBouncer
from .postgres import Postgres
from .proxy import Proxy
from .redis import Redis
from .sentinel import RedisSentinel
from .server import Server
from .sqlite import SQLite

__all__ = [
    "BUILDS",
    "MySQL",
    "PgBouncer",
    "Postgres",
    "Proxy",
    "Redis",
    "RedisCluster",
    "RedisSentinel",
    "SQLite",
    "Server",
    "ServerMissing",
]
