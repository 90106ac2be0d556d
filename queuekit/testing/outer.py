"""The transactions that a test suite opens around a test, and rolls back after it.

To the application they are not there: its outermost transaction inside one counts as the real one.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from importlib import import_module
from typing import Any
from unittest.mock import patch

from queuekit.transactions import callers, hooking
from queuekit.transactions.held import Held, delivery_of
from queuekit.transactions.psycopg import Direct
from queuekit.transactions.transaction import next_sequence

_SUPPORT = {
    "django.db.backends.base.base": "queuekit.testing.outer_django",
    "sqlalchemy": "queuekit.testing.outer_sqlalchemy",
}


class Outer:
    test_began = math.inf
    """A sequence number. What began earlier is the suite's."""

    def see_through(self, patches: ExitStack) -> None:
        for loaded, support in _SUPPORT.items():
            if loaded in hooking.followed and not hooking.unsupported:
                import_module(support).see_through(self, patches)
        # A bare psycopg connection announces no commit, and a store in memory has no rows in it.
        patches.enter_context(patch.object(Direct, "_insert", lambda self: self.delivery.send()))
        self.begin_test()

    def await_test(self) -> None:
        """Transactions that begin from now until `begin_test` are the suite's too."""
        self.test_began = math.inf

    def begin_test(self) -> None:
        self.test_began = next_sequence()
        for transaction in callers.noted():  # rows that a fixture has flushed count as committed
            transaction.wrote = False


def replacing(patches: ExitStack, owner: Any, name: str) -> Callable[[Any], Any]:
    """As `Patches.wraps`, until the test ends."""
    original = getattr(owner, name)

    def replace(function: Any) -> Any:
        patches.enter_context(patch.object(owner, name, function))
        return original

    return replace


def deliver(held: Sequence[Held]) -> None:
    if held:
        delivery_of(held).send()
