"""The `fake_queue` fixture.

pytest loads this wherever queuekit is installed, so it lies outside the package and imports
queuekit only for a suite that asks for the fixture.
"""

from __future__ import annotations

from collections.abc import Iterator
from importlib import import_module
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from queuekit.testing import FakeQueue

_QUEUE: pytest.StashKey[FakeQueue | None] = pytest.StashKey()


@pytest.fixture
def fake_queue(request: pytest.FixtureRequest) -> Iterator[FakeQueue]:
    """Records the jobs that the test dispatches, and runs them on request, with no server."""
    from queuekit.testing import FakeQueue

    with FakeQueue() as queue:
        if _QUEUE not in request.node.stash:  # other fixtures may still open outer transactions
            request.node.stash[_QUEUE] = queue
            queue.outer.await_test()
        yield queue
    del request.node.stash[_QUEUE]


def pytest_collection_finish(session: pytest.Session) -> None:
    if any("fake_queue" in getattr(item, "fixturenames", ()) for item in session.items):
        import_module("queuekit")  # it must see the outer transactions begin


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_call(item: pytest.Item) -> None:
    # None tells a fixture which the test itself requests that the test has begun.
    if queue := item.stash.setdefault(_QUEUE, None):
        queue.outer.begin_test()
