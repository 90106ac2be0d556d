"""From the `REDIS_*` settings to redis-py's connection options."""

from dataclasses import dataclass
from inspect import signature
from typing import Any
from urllib.parse import urlsplit

from redis import Redis
from redis.backoff import NoBackoff
from redis.connection import SSLConnection, parse_url
from redis.retry import Retry

from queuekit.contracts import ConnectionSettings
from queuekit.errors import ConfigError

Address = tuple[str, int]

_PARSED = {"path", "connection_class"}


@dataclass(frozen=True, repr=False)
class RedisSettings:
    options: dict[str, Any]
    """For `redis.Redis`: the address, credentials, TLS and timeouts."""
    seeds: list[Address]
    """Of a cluster."""
    sentinels: list[Address]
    master: str
    sentinel_password: str | None


def read(settings: ConnectionSettings) -> RedisSettings:
    seeds = _addresses(settings, "REDIS_CLUSTER_SEEDS", 6379)
    sentinels = _addresses(settings, "REDIS_SENTINELS", 26379)
    master = settings.own("REDIS_SENTINEL_MASTER") or ""
    options = _server(settings)
    key = settings.key
    if not (seeds or sentinels or "host" in options or "unix_socket_path" in options):
        raise ConfigError(
            f"The Redis connection has no address. Set {key('REDIS_URL')} "
            f"(such as redis://localhost:6379/0) or {key('REDIS_HOST')}."
        )
    if not settings.flag("REDIS_CLUSTER", bool(seeds), inherit=False):
        if seeds and "host" not in options:
            raise settings.invalid("REDIS_CLUSTER", f"contradicts {key('REDIS_CLUSTER_SEEDS')}")
        seeds = []
    elif sentinels or "unix_socket_path" in options:
        raise ConfigError(
            f"A cluster is reached by host and port. Unset {key('REDIS_SENTINELS')} or the socket "
            f"path, or else {key('REDIS_CLUSTER')}."
        )
    elif options["db"]:
        raise ConfigError(f"A Redis cluster has only database 0, not {options['db']}. Use that.")
    else:
        seeds = seeds or [(options["host"], options["port"])]
    if sentinels and not master:
        raise ConfigError(
            f"{key('REDIS_SENTINELS')} is set, so {key('REDIS_SENTINEL_MASTER')} must name the "
            "primary that the sentinels monitor."
        )
    return RedisSettings(options, seeds, sentinels, master, settings.own("REDIS_SENTINEL_PASSWORD"))


def _server(settings: ConnectionSettings) -> dict[str, Any]:
    timeout = settings.number("REDIS_TIMEOUT", 5, 0.01)
    options: dict[str, Any] = {
        "port": _port(settings),
        "db": settings.integer("REDIS_DATABASE", 0, 0, inherit=False),
        "username": settings.own("REDIS_USERNAME"),
        "password": settings.own("REDIS_PASSWORD"),
        "socket_timeout": timeout,
        "socket_connect_timeout": timeout,
    }
    if settings.own("REDIS_URL"):
        options |= _url(settings)
    elif host := settings.own("REDIS_HOST"):
        if "/" in host or "@" in host or " " in host or host.count(":") == 1:
            raise settings.invalid(
                "REDIS_HOST", f"must be a host alone: a URL goes in {settings.key('REDIS_URL')}"
            )
        options["host"] = host.strip("[]")
    if path := options.pop("path", None):
        options["unix_socket_path"] = path
    secure = options.pop("connection_class", None) is SSLConnection
    if settings.flag("REDIS_TLS", False, inherit=False) or secure:
        options = _tls(settings) | options
    # By default redis-py sends a command again when its reply is lost.
    return options | {"retry": Retry(NoBackoff(), 0), "protocol": 2, "max_connections": 1 << 16}


def _port(settings: ConnectionSettings) -> int:
    # Kubernetes sets such a value in every pod that shares a namespace with a Service `redis`.
    if (settings.own("REDIS_PORT") or "").startswith("tcp://"):
        return 6379
    return settings.integer("REDIS_PORT", 6379, 1, 65535, inherit=False)


def _url(settings: ConnectionSettings) -> dict[str, Any]:
    scheme, _, rest = (settings.own("REDIS_URL") or "").partition("://")
    url = f"{scheme.lower().replace('valkey', 'redis')}://{rest}"
    try:
        options: dict[str, Any] = parse_url(url)  # type: ignore[no-untyped-call]
        parts = urlsplit(url)
        stray = parts.fragment or "@" in parts.path + parts.query
        if "path" not in options and (
            stray or "host" not in options or (parts.path.strip("/") and "db" not in options)
        ):
            raise ValueError
    except ValueError:
        raise settings.invalid(
            "REDIS_URL",
            "must look like redis://[user:password@]host[:port][/database number], or rediss:// "
            "for TLS, with special characters in the password percent-encoded",
        ) from None
    if unknown := options.keys() - signature(Redis).parameters.keys() - _PARSED:
        raise settings.invalid("REDIS_URL", f"has an option that is not known: {min(unknown)}")
    if "ssl_cert_reqs" in options:  # Celery spells it CERT_NONE
        level = options["ssl_cert_reqs"].lower().removeprefix("cert_")
        if level not in ("none", "optional", "required"):
            raise settings.invalid("REDIS_URL", "must have ssl_cert_reqs=required or none")
        options = {"ssl_check_hostname": level != "none"} | options | {"ssl_cert_reqs": level}
    return options


def _tls(settings: ConnectionSettings) -> dict[str, Any]:
    verify = settings.flag("REDIS_TLS_VERIFY_PEER", True, inherit=False)
    options = {"ssl": True, "ssl_cert_reqs": "required" if verify else "none"}
    if authority := settings.own("REDIS_TLS_CA_FILE"):
        if not (settings.root / authority).is_file():
            raise settings.invalid("REDIS_TLS_CA_FILE", "must be the path of a PEM file")
        options["ssl_ca_certs"] = str(settings.root / authority)
    return options | {"ssl_check_hostname": verify}


def _addresses(settings: ConnectionSettings, plain: str, default_port: int) -> list[Address]:
    addresses = []
    for entry in (settings.own(plain) or "").replace(",", " ").split():
        try:
            parts = urlsplit(entry if "://" in entry else f"//{entry}")
            if not parts.hostname or parts.password:
                raise ValueError
            addresses.append((parts.hostname, parts.port or default_port))
        except ValueError:
            raise settings.invalid(plain, "must be a list such as host:port,host:port") from None
    return addresses


def listed(addresses: list[Address]) -> str:
    return ",".join(
        f"[{host}]:{port}" if ":" in host else f"{host}:{port}" for host, port in addresses
    )
