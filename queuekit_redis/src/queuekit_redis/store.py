"""Runs scripts on a store whose format has been checked, and keeps its list of queues."""

from collections.abc import Sequence
from typing import Any

from queuekit.contracts import FORMAT
from queuekit.contracts.queues import main_queue, side_queue
from queuekit.errors import ConfigError, ConnectionFailed, OutcomeUnknown
from queuekit_redis.encoding import decoded
from queuekit_redis.keys import FIRST_FORMAT, SHARED
from queuekit_redis.transport import Argument, Call, Transport

EMPTY = 0
"""The format of a store to which nothing has been written."""


class Store:
    def __init__(self, transport: Transport, *, migrating: bool = False) -> None:
        """With `migrating`, an older format is accepted."""
        self.transport = transport
        self.address = transport.topology.address
        self._migrating = migrating
        self._format_checked = False
        self._queues: list[str] = []

    def run(self, name: str, queue: str, *args: Argument) -> Any:
        return self.run_all([(name, queue, args)])[0]

    def run_all(self, calls: Sequence[Call], replicas: int = 0) -> list[Any]:
        self.check_format()
        return self.transport.run_all(calls, replicas)

    def queues(self) -> list[str]:
        """The main queues that have been used, sorted."""
        self._read_list(self.run("queues", SHARED))
        return self._queues

    def on_main_queues(
        self, name: str, args: Sequence[Argument] = (), *beside: Call
    ) -> tuple[dict[str, Any], list[Any]]:
        """Run a script on every main queue, and return the replies with those to `beside`.

        It takes one round trip, and another for any queues that this process did not know of.
        """
        known = self._queues
        calls = [("queues", SHARED, ()), *beside, *((name, queue, args) for queue in known)]
        listing, *replies = self.run_all(calls)
        by_queue = dict(zip(known, replies[len(beside) :], strict=True))
        if new := [queue for queue in self._read_list(listing) if queue not in by_queue]:
            by_queue |= self.on_queues(name, new, *args)
        return by_queue, replies[: len(beside)]

    def on_queues(self, name: str, queues: Sequence[str], *args: Argument) -> dict[str, Any]:
        return dict(zip(queues, self.run_all([(name, q, args) for q in queues]), strict=True))

    def register(self, queue: str) -> None:
        """List the queue's main queue, which must happen before anything is stored under it."""
        self.check_format()
        format = self._prepare("register", SHARED, FORMAT, main_queue(queue))
        self._accept(self._refuse_newer(format))
        self._prepare("set_field", queue, "format", FIRST_FORMAT)

    def stored_format(self) -> int:
        """Raises only for a format that is newer than this release's."""
        return self._refuse_newer(self._prepare("queues", SHARED)[0])

    def check_format(self) -> None:
        if not self._format_checked:
            self._accept(self.stored_format())

    def outdated(self, format: int) -> tuple[str, str]:
        """What is wrong with a store in this older format, and the remedy."""
        return (
            f"{self.address} holds jobs in format {format}, and this release of queuekit reads "
            f"format {FORMAT}.",
            "Stop the old workers, run `queuekit migrate`, and then start the new ones.",
        )

    def _prepare(self, name: str, queue: str, *args: Argument) -> Any:
        """Run a script that affects no job, so that a lost reply leaves nothing in doubt."""
        try:
            return self.transport.run(name, queue, *args)
        except OutcomeUnknown as error:
            raise ConnectionFailed(str(error)) from error

    def _read_list(self, reply: list[Any]) -> list[str]:
        format, names = reply
        self._accept(self._refuse_newer(format))
        self._queues = queues = sorted(decoded(names))
        return queues

    def _refuse_newer(self, format: int) -> int:
        if format > FORMAT:
            raise ConfigError(
                f"{self.address} holds jobs in format {format}, and this release of queuekit "
                f"reads format {FORMAT}. Upgrade queuekit and queuekit-redis."
            )
        return format

    def _accept(self, format: int) -> None:
        if EMPTY < format < FORMAT and not self._migrating:
            raise ConfigError(" ".join(self.outdated(format)))
        # An empty store is checked again, because an earlier release may be the first to write.
        self._format_checked = format != EMPTY


def with_side_queues(replies: dict[str, list[Any]]) -> dict[str, Any]:
    """Splits the replies of a script that answers for a main queue and then for its side queue."""
    by_queue = {}
    for queue, both in replies.items():
        by_queue[queue] = both[0]
        if len(both) > 1:
            by_queue[side_queue(queue)] = both[1]
    return by_queue
