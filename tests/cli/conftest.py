import json
from typing import NamedTuple
from unittest.mock import Mock

import pytest

from queuekit.cli import main
from queuekit.contracts import Attempts, Envelope
from queuekit.contracts.batching import batches
from queuekit.ids import new_id
from queuekit.settings.connections import configuration
from tests.application.conftest import folder  # noqa: F401


class Result(NamedTuple):
    status: int
    out: str
    err: str


class Shell:
    """Runs commands in this process."""

    def __init__(self, capsys) -> None:
        self._capsys = capsys

    @property
    def backend(self):
        return configuration().connection().backend

    def run(self, *arguments) -> Result:
        with pytest.raises(SystemExit) as ended:
            main(list(map(str, arguments)))
        return Result(ended.value.code, *self._capsys.readouterr())

    def __call__(self, *arguments) -> str:
        result = self.run(*arguments)
        assert result.status == 0, result.err
        return result.out

    def json(self, *arguments):
        return json.loads(self(*arguments, "--json"))

    def ids(self, *arguments) -> list[str]:
        return [job["id"] for job in self.json(*arguments)]

    def error(self, *arguments) -> str:
        result = self.run(*arguments)
        assert result.status != 0
        (line,) = result.err.splitlines()
        return line

    def counts(self, queue="default") -> tuple[int, ...]:
        counts = self.json("stats")["queues"][queue]
        return tuple(counts[state] for state in ("ready", "delayed", "running", "failed"))

    def push(self, count=1, queue="default", payload=b"{}", **fields) -> list[str]:
        jobs = [Envelope(new_id(), queue, "shop.send", payload, **fields) for _ in range(count)]
        for batch in batches(jobs):
            self.backend.push(batch)
        return [job.id for job in jobs]

    def fail(self, count=1, at=1e9, error="ValueError: no", notes="", **fields) -> list[str]:
        return self.push(count, failed=True, at=at, attempts=Attempts(3, 0, error, notes), **fields)


@pytest.fixture
def counted(cli, monkeypatch) -> Mock:
    """Has the calls of the store's `counts`."""
    monkeypatch.setattr(cli.backend, "counts", Mock(wraps=cli.backend.counts))
    return cli.backend.counts


@pytest.fixture
def cli(store, folder, monkeypatch, capsys):  # noqa: F811
    for key, value in store.env.items():
        monkeypatch.setenv(key, value)
    return Shell(capsys)
