"""Sees through the `atomic` blocks of Django's `TestCase`, which pytest-django uses too."""

from contextlib import ExitStack
from typing import Any

from django.db.transaction import Atomic, get_connection

from queuekit.testing.outer import Outer, deliver, replacing
from queuekit.transactions.django_connection import OfDjango, of
from queuekit.transactions.held import Held


def see_through(outer: Outer, patches: ExitStack) -> None:
    @replacing(patches, OfDjango, "joins")
    def joins(self: OfDjango) -> bool:
        return not _only_outer(self.database) and joins(self)

    @replacing(patches, OfDjango, "hold")
    def hold(self: OfDjango, held: Held) -> None:
        if _only_outer(self.database):
            deliver([held])
        else:
            hold(self, held)

    @replacing(patches, Atomic, "__exit__")
    def leave(self: Any, error: Any, *details: Any) -> None:
        database = get_connection(self.using)
        if self._from_testcase or not _only_outer(database, depth=2):
            leave(self, error, *details)
            return
        state, commits = of(database), error is None and not database.needs_rollback
        held = state.take(state.rank())
        leave(self, error, *details)
        if commits:
            deliver(held)


def _only_outer(database: Any, depth: int = 1) -> bool:
    """Whether the innermost block, or with a depth of 2 the one around it, is the test's."""
    blocks = database.atomic_blocks
    return len(blocks) >= depth and bool(blocks[-depth]._from_testcase)
