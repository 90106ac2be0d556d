"""Fixtures for tests that use queuekit in the test's own process."""

import pytest

import queuekit
from queuekit.jobs import hooks
from queuekit.jobs.handler import handlers
from queuekit.settings import backends, connections
from queuekit.testing import MemoryBackend


class FlakyBackend(MemoryBackend):
    """Counts its pushes, and calls `before` and `after` with the number of each."""

    def __init__(self):
        super().__init__()
        self.pushes = []
        self.before = self.after = lambda number: None

    def push(self, jobs):
        self.pushes.append(len(jobs))
        self.before(len(self.pushes))
        super().push(jobs)
        self.after(len(self.pushes))

    def take(self, queue="default"):
        jobs = []
        while batch := self.reserve(queue, 1000, f"t{len(jobs)}", 60).jobs:
            jobs += batch
        return jobs


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    """An empty project as the current folder, with no settings, jobs or hooks."""
    (tmp_path / "pyproject.toml").touch()
    monkeypatch.chdir(tmp_path)
    known = dict(handlers)
    handlers.clear()
    connections.reset()
    yield tmp_path
    connections.reset()
    for registry in (handlers, hooks.middlewares, hooks.listeners, *hooks.process_hooks.values()):
        registry.clear()
    hooks.dispatch_hooks.clear()
    handlers.update(known)


@pytest.fixture
def memory(root, monkeypatch):
    """The default connection's backend. The kind `memory` works for named connections too."""
    installed = backends.installed() | {"memory": f"{__name__}:FlakyBackend"}
    monkeypatch.setattr(backends, "installed", lambda: installed)
    monkeypatch.setenv("QUEUE_CONNECTION", "memory")
    return connections.configuration().connection().backend


@pytest.fixture
def sync(root):
    queuekit.configure(connection="sync")
