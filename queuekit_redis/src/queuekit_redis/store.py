"""Runs scripts on a store whose format has been checked, and keeps its list of queues."""

import secrets
from collections.abc import Callable, Sequence
from typing import Any

from queuekit.contracts import FORMAT
from queuekit.contracts.queues import main_queue, side_queue
from queuekit.errors import ConfigError, ConnectionFailed, OutcomeUnknown
from queuekit_redis.dormant import Dormant, read_dormant
from queuekit_redis.encoding import decoded
from queuekit_redis.keys import SHARED
from queuekit_redis.scripts import UNLISTED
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
        self._dormant: tuple[bytes, dict[str, Dormant]] = b"", {}
        """The summaries of the dormant queues by name, after the version at which they were read.
        """
        self._dormant_version = b""
        self.listed_at = 0
        """When the list was last read, in microseconds on the server's clock."""

    def run(self, name: str, queue: str, *args: Argument) -> Any:
        return self.run_all([(name, queue, args)])[0]

    def run_all(self, calls: Sequence[Call], replicas: int = 0) -> list[Any]:
        self.check_format()
        return self.transport.run_all(calls, replicas)

    def queues(self, wanted: Callable[[Dormant], object] = bool) -> list[str]:
        """The listed main queues, and those of the dormant ones that are `wanted`, sorted."""
        listed = self._read_list(self.run("queues", SHARED))
        return sorted({*listed, *(name for name, each in self.dormant().items() if wanted(each))})

    def dormant(self) -> dict[str, Dormant]:
        """Return the summaries of the queues that have no jobs left, but have history or results.

        They are at least as new as the last reading of the list. Any that is also listed is in use.
        """
        version, found = self._dormant
        if version != (latest := self._dormant_version):
            found, cursor = {}, None
            while cursor != b"0":
                cursor, pairs = self.run("scan_dormant", SHARED, cursor or b"0")
                names, summaries = map(bytes.decode, pairs[::2]), map(read_dormant, pairs[1::2])
                found.update(zip(names, summaries, strict=True))
            self._dormant = latest, found
        return found

    def on_main_queues(
        self, name: str, args: Sequence[Argument] = (), *beside: Call
    ) -> tuple[dict[str, Any], list[Any]]:
        """Run a script on every listed main queue, and return the replies with those to `beside`.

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

    def register(self, *queues: str) -> None:
        """List these queues' main queues, which must happen before anything is stored under them.

        A queue is marked as listed only after its name is in the list, and only if `unlisting` has
        not touched it meanwhile. Otherwise the caller's write is refused once more.
        """
        self.check_format()
        names, own = list(dict.fromkeys(map(main_queue, queues))), secrets.token_hex(8)
        tokens = self._prepare_all([("mark_listed", name, ("begin", own)) for name in names])
        for format in self._prepare_all([("register", SHARED, (FORMAT, name)) for name in names]):
            self._accept(self._refuse_newer(format))
        ends = zip(names, tokens, strict=True)
        self._prepare_all([("mark_listed", name, ("end", token)) for name, token in ends])

    def run_listed(self, calls: Sequence[Call]) -> None:
        """Run scripts that answer `UNLISTED` or `DONE`, and list the queues that need it."""
        while calls:
            replies = zip(calls, self.run_all(calls), strict=True)
            if calls := [call for call, reply in replies if reply == UNLISTED]:
                self.register(*(queue for _, queue, _ in calls))

    def stored_format(self) -> int:
        """Raises only for a format that is newer than this release's."""
        return self._refuse_newer(self._prepare_all([("queues", SHARED, ())])[0][0])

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

    def _prepare_all(self, calls: Sequence[Call]) -> list[Any]:
        """Run scripts that affect no job, so that a lost reply leaves nothing in doubt."""
        try:
            return self.transport.run_all(calls)
        except OutcomeUnknown as error:
            raise ConnectionFailed(str(error)) from error

    def _read_list(self, reply: list[Any]) -> list[str]:
        format, names, self._dormant_version, self.listed_at = reply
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
