import os
import sys
from pathlib import Path
from textwrap import dedent

import pytest

from queuekit import application
from queuekit.jobs.handler import handlers
from queuekit.settings import connections


def job_modules(imports=()):
    """The names that `load` would import, found without importing anything."""
    return [each.name for each in application._modules(connections.configuration().root, imports)]


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def write(self, name: str, source: str = "") -> None:
        file = self.path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(dedent(source).lstrip("\n"))


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A project that this process runs in, and forgets afterwards."""
    (tmp_path / "pyproject.toml").touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    jobs, environment = dict(handlers), dict(os.environ)
    handlers.clear()
    connections.reset()
    yield Folder(tmp_path)
    connections.reset()
    handlers.clear()
    handlers.update(jobs)
    for key in os.environ.keys() - environment.keys():
        del os.environ[key]
    for name, module in list(sys.modules.items()):
        spec = getattr(module, "__spec__", None)
        place = spec and (spec.origin or repr(spec.submodule_search_locations))
        if place and str(tmp_path) in place:
            del sys.modules[name]
