"""A user's project in a temporary folder, driven from outside as a user would."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from textwrap import dedent
from typing import Any

from tests.servers.waiting import wait_until

from . import ledger
from .process import Process

# Added to the project's environment for one command; None removes a key.
Overrides = Mapping[str, str | None] | None


class Project:
    def __init__(self, path: Path, env: Mapping[str, str]) -> None:
        self.path, self.env = path, dict(env)
        self.interpreter: Path | str = sys.executable
        self.processes: list[Process] = []
        self.write("pyproject.toml", '[project]\nname = "app"\nversion = "0"\n')
        shutil.copy(ledger.__file__, path)
        (path / ".logs").mkdir()

    def write(self, name: str, source: str) -> Path:
        file = self.path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(dedent(source).lstrip("\n"))
        # A module rewritten within a second, at the same size, would load from stale bytecode.
        shutil.rmtree(file.parent / "__pycache__", ignore_errors=True)
        return file

    def run(
        self,
        *arguments: object,
        check: bool = True,
        env: Overrides = None,
        input: str = "",
        timeout: float = 120,
    ) -> subprocess.CompletedProcess[str]:
        """Runs Python with these arguments to its end. With `check`, it must exit 0."""
        __tracebackhide__ = True
        done = subprocess.run(
            self._command(arguments),
            cwd=self.path,
            env=self._environment(env),
            input=input,
            capture_output=True,
            text=True,
            timeout=timeout,
        )
        if check and done.returncode:
            raise AssertionError(
                f"{arguments} exited {done.returncode}:\n{done.stdout}{done.stderr}"
            )
        return done

    def python(self, code: str, **options: Any) -> subprocess.CompletedProcess[str]:
        return self.run("-c", dedent(code), **options)

    def cli(self, *arguments: object, **options: Any) -> subprocess.CompletedProcess[str]:
        return self.run("-m", "queuekit", *arguments, **options)

    def stats(self, **options: Any) -> dict[str, dict[str, Any]]:
        return json.loads(self.cli("stats", "--json", **options).stdout)["queues"]

    def start(self, *arguments: object, env: Overrides = None) -> Process:
        """Starts Python with these arguments in the background, until the test ends."""
        log = self.path / ".logs" / f"{len(self.processes)}.log"
        self.processes.append(
            Process(self._command(arguments), self.path, self._environment(env), log)
        )
        return self.processes[-1]

    def spawn(self, code: str, *, env: Overrides = None) -> Process:
        return self.start("-c", dedent(code), env=env)

    def worker(self, *flags: object, env: Overrides = None) -> Process:
        return self.start("-m", "queuekit", "work", *flags, env=env)

    def records(self, **matching: object) -> list[dict[str, Any]]:
        """What `ledger.record` has written, oldest first; only those with the given fields."""
        file = self.path / ledger.FILE.name
        # What follows the last newline is still being written.
        lines = file.read_bytes().split(b"\n")[:-1] if file.exists() else []
        return [record for record in map(json.loads, lines) if matching.items() <= record.items()]

    def wait_for(self, count: int, timeout: float = 60, **matching: object) -> list[dict[str, Any]]:
        """Waits for at least `count` such records, and gives them all."""
        __tracebackhide__ = True
        wait_until(
            lambda: len(self.records(**matching)) >= count,
            timeout,
            lambda: f"{len(self.records(**matching))} of {count} records {matching or ''}",
        )
        return self.records(**matching)

    def close(self) -> None:
        for process in self.processes:
            process.close()

    def _environment(self, overrides: Overrides) -> dict[str, str]:
        fixed = {"PYTHONUNBUFFERED": "1", "COLUMNS": "200", "PYTHONDONTWRITEBYTECODE": None}
        merged = {**os.environ, **fixed, **self.env, **(overrides or {})}
        return {key: value for key, value in merged.items() if value is not None}

    def _command(self, arguments: tuple[object, ...]) -> list[str]:
        return list(map(str, (self.interpreter, *arguments)))
