"""Whether a server is fit to hold jobs. What it does not report is never assumed to be safe."""

import re
from typing import Any, NamedTuple

from redis import ConnectionPool, Redis
from redis.exceptions import NoPermissionError, ResponseError

from queuekit.contracts import Finding

USE_REDIS = "Use Redis or Valkey for jobs, or QUEUE_CONNECTION=database."
_REFUSAL = re.compile(r"unknown command|not allowed|not supported|unsupported|disabled", re.I)
_CHECK_POLICY = "Check with its host that maxmemory-policy is noeviction."


def examine(pool: ConnectionPool, *, allow_eviction: bool) -> list[Finding]:
    try:
        info: Any = Redis(connection_pool=pool).info()
    except ResponseError as error:
        if isinstance(error, NoPermissionError):
            fix = "Add +info to the user's ACL."
        elif _REFUSAL.search(str(error)):
            fix = _CHECK_POLICY
        else:
            raise
        text = "The server denies INFO, so its eviction and persistence cannot be checked."
        return [Finding("eviction", "warning", text, fix)]
    return [_version(info), _eviction(info, allow_eviction), _persistence(info)]


class MemoryUsage(NamedTuple):
    used: int
    """The bytes that count against `limit`."""
    limit: int
    data: int
    """The part of `used` that keys and values take."""


def memory_usage(pool: ConnectionPool) -> MemoryUsage | None:
    """None if the server does not tell."""
    try:
        info: Any = Redis(connection_pool=pool).info("memory")
        used = info["used_memory"] - info.get("mem_not_counted_for_evict", 0)
        buffers = "used_memory_startup", "mem_clients_normal", "mem_replication_backlog"
        return MemoryUsage(used, info["maxmemory"], used - sum(info.get(n, 0) for n in buffers))
    except (ResponseError, KeyError):
        return None


def _version(info: dict[str, Any]) -> Finding:
    if "dragonfly_version" in info:
        text = "Dragonfly is not supported, because its Lua treats numbers and keys differently."
        return Finding("version", "error", text, USE_REDIS)
    if "sentinel" in (info.get("redis_mode"), info.get("server_mode")):
        fix = "Put its address in REDIS_SENTINELS, and set REDIS_SENTINEL_MASTER."
        return Finding("version", "error", "The server is a sentinel.", fix)
    version = str(info.get("redis_version", ""))
    if not (numbers := re.match(r"(\d+)\.(\d+)", version)):
        text = "The server does not report its version, so that cannot be checked."
        return Finding("version", "warning", text, "Check that it is Redis 6.2 or later.")
    name = f"Valkey {info['valkey_version']}" if "valkey_version" in info else f"Redis {version}"
    if (int(numbers[1]), int(numbers[2])) < (6, 2):
        return Finding("version", "error", f"{name} is too old.", "Upgrade to Redis 6.2 or later.")
    return Finding("version", "ok", name)


def _eviction(info: dict[str, Any], allowed: bool) -> Finding:
    policy = str(info.get("maxmemory_policy") or "").strip().lower()
    if not policy:
        text = "The server does not report its maxmemory-policy, so eviction cannot be checked."
        return Finding("eviction", "warning", text, _CHECK_POLICY)
    # Redis's volatile policies evict only keys with a TTL, and no key of queuekit's has one.
    spares_jobs = policy == "noeviction" or policy.startswith("volatile-")
    # A host that leaves maxmemory out, or has a policy of its own, also has a limit of its own.
    unlimited = policy.startswith("allkeys-") and info.get("maxmemory") == 0
    if spares_jobs or unlimited:
        return Finding("eviction", "ok", "The server does not evict jobs.")
    return Finding(
        "eviction",
        "warning" if allowed else "error",
        f"The server has maxmemory-policy {policy}, so it can delete jobs when it is full.",
        "Set maxmemory-policy to noeviction (a host may call that turning eviction off), or use "
        "another Redis for jobs. QUEUE_ALLOW_EVICTION=true accepts the loss.",
    )


def _persistence(info: dict[str, Any]) -> Finding:
    if "aof_enabled" not in info:
        text = "The server does not report its persistence, so that cannot be checked."
        fix = "Check with its host that data survives a restart."
        return Finding("persistence", "warning", text, fix)
    if info["aof_enabled"]:
        return Finding("persistence", "ok", "The append-only file is on.")
    return Finding(
        "persistence",
        "warning",
        "Redis has no append-only file, so if it restarts, it loses the jobs since its last "
        "snapshot.",
        "Set appendonly yes.",
    )
