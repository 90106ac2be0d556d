"""Learns of new jobs through pub/sub."""

import time
from typing import Any

from redis.exceptions import NoPermissionError, TimeoutError

from queuekit.errors import ConfigError
from queuekit_redis import keys, library
from queuekit_redis.transport import Transport

_QUIET_SECONDS = 15


class Subscription:
    _connection: Any

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        with transport.reaching():
            self._pool = transport.topology.pools()[0]
            self._connection = library.check_out(self._pool)
            try:
                library.subscribe(self._connection, transport.channel)
                self._read()
            except BaseException as error:
                self.close()
                if isinstance(error, NoPermissionError):
                    raise ConfigError(
                        "The Redis user may not subscribe, so workers notice new jobs only once "
                        f"a second. Add +subscribe +publish &{transport.channel} to its ACL."
                    ) from error
                raise

    def wait(self, timeout: float) -> set[str] | None:
        queues: set[str] = set()
        with self._transport.reaching():
            self._ping_if_quiet()
            while len(queues) < 100 and self._connection.can_read(timeout):
                reply = self._read()
                if reply[0] == b"message":
                    queues.add(keys.queue_of(reply[2]))
                    timeout = 0
        return None if keys.SHARED in queues else queues

    def _read(self) -> Any:
        reply = library.read_message(self._connection)
        self._heard, self._pinged = time.monotonic(), False
        return reply

    def _ping_if_quiet(self) -> None:
        """A link that died silently looks like a quiet one, until it is asked to answer."""
        if time.monotonic() - self._heard > _QUIET_SECONDS:
            if self._pinged:
                raise TimeoutError("The subscription does not answer")
            self._connection.send_command("PING", check_health=False)
            self._heard, self._pinged = time.monotonic(), True

    def close(self) -> None:
        self._connection.disconnect()
        self._pool.release(self._connection)
