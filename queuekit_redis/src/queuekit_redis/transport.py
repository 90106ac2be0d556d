"""Runs scripts, and tells a call that was never sent from one whose reply was lost."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Any

from redis import ConnectionPool, Redis
from redis import exceptions as errors

from queuekit.contracts.queues import main_queue
from queuekit.errors import (
    BackendFull,
    ConfigError,
    ConnectionFailed,
    OutcomeUnknown,
    QueueError,
    WriteRefused,
)
from queuekit_redis import keys
from queuekit_redis.library import pack_command
from queuekit_redis.scripts import FULL, UNLISTED, script
from queuekit_redis.server import USE_REDIS
from queuekit_redis.spares import Spares
from queuekit_redis.topology import Cluster, Topology

Argument = str | bytes | int
Call = tuple[str, str, Sequence[Argument]]
"""A script's name, the queue that it runs on, and its arguments."""

FAULTS = (errors.RedisError, errors.RedisClusterException, OSError)
_UNSENT = object()
_SMALLEST_LIMIT = 1 << 20
"""Redis cannot be set to refuse a command of fewer bytes."""
_PASSING = (errors.AskError, errors.TryAgainError, errors.ClusterDownError, errors.ReadOnlyError)


class Transport:
    def __init__(
        self,
        topology: Topology,
        prefix: str,
        timeout: float,
        admit: Callable[[ConnectionPool], None],
    ) -> None:
        """`admit` checks a server before its first use, and again after each fault."""
        self.topology = topology
        self.channel = f"{prefix}:wake:{topology.database}"
        self._prefix = prefix
        self._timeout = timeout
        self._admit = admit
        self._admitted: set[ConnectionPool] = set()
        self._spares = Spares(wanted=topology.allows_spares)
        self._head = lru_cache(maxsize=1 << 15)(self._build_head)

    def run_all(self, calls: Sequence[Call], replicas: int = 0) -> list[Any]:
        """One round trip to each server. A call is repeated only if Redis refused to run it."""
        if len(calls) != 1:
            return self._run_pending(calls, [_UNSENT] * len(calls), replicas)
        pool, command = self._pack(calls[0], False)
        replies = self._exchange(pool, [command], calls[0][1], replicas)
        if isinstance(replies[0], Exception):
            replies[0] = _full_as_reply(calls[0], replies[0])
            return self._run_pending(calls, replies, replicas)
        return replies

    def server_of(self, queue: str) -> ConnectionPool:
        with self.reaching():
            return self.topology.pool(keys.base(self._prefix, queue).encode())

    def close(self) -> None:
        self._spares.release()
        self.topology.close()

    def _run_pending(self, calls: Sequence[Call], replies: list[Any], replicas: int) -> list[Any]:
        """Run the calls that have no reply yet, or a refusal, until each has an answer."""
        deadline, pause = time.monotonic() + self._timeout, 0.0
        try:
            while pending := [i for i, reply in enumerate(replies) if not _answered(reply)]:
                refusals = [replies[i] for i in pending if replies[i] is not _UNSENT]
                if not all(isinstance(refusal, errors.NoScriptError) for refusal in refusals):
                    self._raise_unless_passing(refusals, deadline - pause)
                    time.sleep(pause)
                    pause = min(pause * 2 or 0.01, 0.25)
                self._attempt(calls, pending, replies, replicas)
        except ConnectionFailed as error:
            if any(map(_has_written, replies)):
                raise OutcomeUnknown(str(error)) from error.__cause__
            raise
        return replies

    def _attempt(
        self, calls: Sequence[Call], pending: list[int], replies: list[Any], replicas: int
    ) -> None:
        by_pool: dict[ConnectionPool, dict[int, bytes]] = {}
        for i in pending:
            pool, command = self._pack(calls[i], isinstance(replies[i], errors.NoScriptError))
            by_pool.setdefault(pool, {})[i] = command
        for pool, commands in by_pool.items():
            queue = calls[min(commands)][1]
            answers = self._exchange(pool, list(commands.values()), queue, replicas)
            for i, answer in zip(commands, answers, strict=True):
                replies[i] = _full_as_reply(calls[i], answer)

    def _pack(self, call: Call, with_source: bool) -> tuple[ConnectionPool, bytes]:
        name, queue, args = call
        base, head = self._head(name, queue, with_source)
        words: Any = (*head, *args)
        try:
            return self.topology.pool(base), pack_command(words)
        except FAULTS as error:
            raise self.unreachable(error) from error

    def _build_head(self, name: str, queue: str, with_source: bool) -> tuple[bytes, Any]:
        base, main = (keys.base(self._prefix, q).encode() for q in (queue, main_queue(queue)))
        source, sha = script(name)
        call = (b"EVAL", source) if with_source else (b"EVALSHA", sha)
        return base, (*call, b"2", base + b"meta", main + b"none", self.channel.encode())

    def _exchange(
        self, pool: ConnectionPool, commands: list[bytes], queue: str, replicas: int
    ) -> list[Any]:
        """The replies, with an exception for each refusal. `queue` is any on that server."""
        try:
            if pool not in self._admitted:
                self._admit(pool)
                self._admitted.add(pool)
            connection, poll = self._spares.take(pool)
        except FAULTS as error:
            if not _passes(error):
                raise self.unreachable(error) from error
            return [error] * len(commands)
        replies: list[Any] = []
        try:
            connection.send_packed_command([b"".join(commands)])
            for _ in commands:
                try:
                    replies.append(connection.read_response(disable_decoding=True))
                except (errors.ResponseError, errors.BusyLoadingError) as error:
                    replies.append(error)
            if replicas and any(map(_has_written, replies)):
                self._await_replicas(connection, queue, replicas)
        except BaseException as error:
            connection.disconnect()  # A late reply must not answer the next call.
            if not isinstance(error, FAULTS):
                raise
            self._reset()
            self._refuse_if_too_long(pool, max(map(len, commands)))
            raise OutcomeUnknown(f"No reply from {self.topology.address}: {error}") from error
        finally:
            self._spares.keep(pool, connection, poll)
        return replies

    def _refuse_if_too_long(self, pool: ConnectionPool, size: int) -> None:
        """Raise `WriteRefused` if Redis has hung up because a command was over one of its limits.

        Without this check, that would look like an outage.
        """
        for name in ("proto-max-bulk-len", "client-query-buffer-limit"):
            with suppress(*FAULTS):  # It is down after all, or it hides its settings.
                if size > _SMALLEST_LIMIT:
                    limit = int(Redis(connection_pool=pool).config_get(name).get(name) or size)
                    if size > limit:
                        raise WriteRefused(
                            f"{self.topology.address} refuses {size:,} bytes, because its {name} "
                            f"is {limit:,}. Raise it, or keep the data elsewhere."
                        )

    def _await_replicas(self, connection: Any, queue: str, replicas: int) -> None:
        # WAIT waits for this connection's last write, and a resend may have had nothing to write.
        write = *self._head("set_field", queue, True)[1], "replicated", 1
        wait = "WAIT", replicas, max(round(self._timeout * 500), 1)
        connection.send_packed_command(connection.pack_commands([write, wait]))
        connection.read_response()
        if (reached := connection.read_response()) < replicas:
            self._reset()  # It may have no replicas because one has taken its place.
            raise OutcomeUnknown(
                f"{self.topology.address} has the jobs, but only {reached} of {replicas} replicas "
                "confirmed them in time, so a failover could lose them. Check the replicas."
            )

    def _raise_unless_passing(self, refusals: list[Exception], deadline: float) -> None:
        """Raise, unless these refusals are temporary and there is still time to wait."""
        address = self.topology.address
        for error in refusals:
            text = str(error).partition(" script: ")[0]
            if _is_full(error):
                raise BackendFull(f"{address} is at its maxmemory. Raise the limit.") from error
            if "invalid bulk length" in text or "max request size exceeded" in text:
                raise WriteRefused(
                    f"{address} refuses data of this size: {text.rstrip('.')}. Raise its "
                    "proto-max-bulk-len, or keep the data elsewhere."
                ) from error
            if isinstance(error, errors.NoPermissionError) or "can't " in text or "ACL" in text:
                raise ConfigError(
                    f"{address} denies a command: {text}. Give the user the ACL in docs/redis.md."
                ) from error
            if "NEWER_LUA" in text:
                raise ConfigError(
                    f"Cannot use {address}. It runs scripts in a newer Lua than Redis's 5.1, as "
                    f"Dragonfly does, which would ignore jobs' delays and keys. {USE_REDIS}"
                )
            if _redirects(error) and not isinstance(self.topology, Cluster):
                raise ConfigError(f"{address} is part of a cluster. Set REDIS_CLUSTER=true.")
            if isinstance(error, errors.NoScriptError):
                continue
            if any(word in text for word in ("MISCONF", "NOREPLICAS")):
                raise ConnectionFailed(f"{address} refuses writes: {text}") from error
            if not _passes(error):
                raise QueueError(f"{address} answered with an error: {error}") from error
            if time.monotonic() > deadline:
                raise ConnectionFailed(f"{address} is not ready: {text}") from error
        self._reset()

    def _reset(self) -> None:
        self._admitted.clear()
        self._spares.release()
        self.topology.refresh()

    def unreachable(self, error: BaseException) -> QueueError:
        self._reset()
        if isinstance(error, errors.AuthenticationError) or "AUTH" in str(error):
            remedy = "Check the user name and password."
        elif "CERTIFICATE_VERIFY_FAILED" in str(error):
            remedy = (
                "Set REDIS_TLS_CA_FILE to the authority that signed the server's certificate, or "
                "REDIS_TLS_VERIFY_PEER=false if its host publishes none."
            )
        else:
            remedy = "Check that it is running, and the REDIS_* settings."
        return ConnectionFailed(
            f"Cannot connect to {self.topology.address}: {str(error).rstrip('.')}. {remedy}"
        )

    @contextmanager
    def reaching(self) -> Iterator[None]:
        """Turn redis-py's errors into `ConnectionFailed`, for calls that write nothing."""
        try:
            yield
        except FAULTS as error:
            raise self.unreachable(error) from error


def _answered(reply: Any) -> bool:
    return not (reply is _UNSENT or isinstance(reply, Exception))


def _has_written(reply: Any) -> bool:
    return _answered(reply) and reply not in (UNLISTED, FULL)


def _is_full(error: Exception) -> bool:
    return isinstance(error, errors.OutOfMemoryError) or "'maxmemory'" in str(error)


def _full_as_reply(call: Call, reply: Any) -> Any:
    """Turn Redis's out-of-memory error for `push_plain` into `FULL`, as other scripts reply.

    That script saves a command by not asking first whether Redis is full.
    """
    refused = call[0] == "push_plain" and isinstance(reply, Exception) and _is_full(reply)
    return FULL if refused else reply


def _redirects(error: BaseException) -> bool:
    """Before 6.0, only redis-py's cluster client gives these replies a class of their own."""
    return isinstance(error, errors.AskError) or str(error).startswith(("MOVED ", "ASK "))


def _passes(error: BaseException) -> bool:
    """Whether Redis ran nothing, for a reason that ends by itself."""
    return isinstance(error, (*_PASSING, errors.BusyLoadingError)) or (
        isinstance(error, errors.ResponseError)
        and any(word in str(error) for word in ("BUSY", "READONLY", "MASTERDOWN"))
    )
