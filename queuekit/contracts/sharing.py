"""What a backend offers if its store can be the application's own database."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar, runtime_checkable

from queuekit.contracts.job import Envelope

T = TypeVar("T")

COMPLETIONS = "queuekit_completions"
"""The table that `complete_in` keeps in the application's database, whatever the prefix is."""


class Address(NamedTuple):
    """A database, as the application spells it."""

    family: str
    """`postgresql`, `mysql`, `sqlite`, or another name."""
    name: str
    """For SQLite, the path."""
    host: str = ""
    port: int | None = None


class AppConnection(Protocol):
    """The application's connection, inside its transaction."""

    @property
    def family(self) -> str: ...

    @property
    def paramstyle(self) -> str: ...

    @property
    def driver(self) -> str:
        """Its name, or nothing."""

    def cursor(self) -> Any:
        """A DB-API cursor, whose rows are sequences."""

    def wait(self, work: Callable[[], T]) -> T:
        """Run what may block on something else, without holding up an event loop."""


@runtime_checkable
class Sharing(Protocol):
    """Optional. An error of the application's connection passes as the driver raised it, unless
    the remedy lies with queuekit's tables."""

    def shares(self, connection: AppConnection) -> bool:
        """Whether it reaches the very database of this store, and not a copy."""

    def is_at(self, address: Address) -> bool:
        """A guess at `shares` from the spelling, which asks no server."""

    def push_on(self, connection: AppConnection, batches: Iterable[Sequence[Envelope]]) -> None:
        """`push` each batch inside the transaction, and neither commit nor roll back."""

    def wake(self, queues: Iterable[str]) -> None:
        """Tell the watchers of jobs that a commit has made visible."""
