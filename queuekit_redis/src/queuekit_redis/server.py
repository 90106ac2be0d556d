"""Whether a server is fit to hold jobs."""

from typing import Any

from redis import ConnectionPool, Redis
from redis.exceptions import NoPermissionError, ResponseError

from queuekit.contracts import Finding


def examine(pool: ConnectionPool, *, allow_eviction: bool) -> list[Finding]:
    try:
        info: Any = Redis(connection_pool=pool).info()
    except ResponseError as error:
        if not isinstance(error, NoPermissionError) and "unknown command" not in str(error):
            raise
        text = "The server denies INFO, so its eviction and persistence cannot be checked."
        return [Finding("eviction", "warning", text, "Add +info to the user's ACL.")]
    return [_version(info), _eviction(info, allow_eviction), _persistence(info)]


def _version(info: dict[str, Any]) -> Finding:
    version = str(info.get("redis_version", "0"))
    name = f"Valkey {info['valkey_version']}" if "valkey_version" in info else f"Redis {version}"
    if [int(part) for part in version.split(".")[:2]] < [6, 2]:
        return Finding("version", "error", f"{name} is too old.", "Upgrade to Redis 6.2 or later.")
    if "sentinel" in (info.get("redis_mode"), info.get("server_mode")):
        fix = "Put its address in REDIS_SENTINELS, and set REDIS_SENTINEL_MASTER."
        return Finding("version", "error", "The server is a sentinel.", fix)
    return Finding("version", "ok", name)


def _eviction(info: dict[str, Any], allowed: bool) -> Finding:
    policy = info.get("maxmemory_policy", "noeviction")
    if not info.get("maxmemory") or not policy.startswith("allkeys"):
        return Finding("eviction", "ok", "The server does not evict jobs.")
    return Finding(
        "eviction",
        "warning" if allowed else "error",
        f"The server has maxmemory-policy {policy}, so it deletes jobs when it is full.",
        "Set maxmemory-policy to noeviction, or use another Redis for jobs. "
        "QUEUE_ALLOW_EVICTION=true accepts the loss.",
    )


def _persistence(info: dict[str, Any]) -> Finding:
    if info.get("aof_enabled"):
        return Finding("persistence", "ok", "The append-only file is on.")
    return Finding(
        "persistence",
        "warning",
        "Redis has no append-only file, so if it restarts, it loses the jobs since its last "
        "snapshot.",
        "Set appendonly yes.",
    )
