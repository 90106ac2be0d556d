"""What the SQL servers share."""

import atexit
import secrets
import shutil
import subprocess
from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .lifetime import Scratch
from .process import ProcessServer
from .server import Options

_templates: dict[Path, Path] = {}


class SQLServer(ProcessServer):
    program: Path
    without_fsync: Options

    def __init__(
        self, *, build: str | None = None, durable: bool = False, options: Options | None = None
    ) -> None:
        super().__init__()
        self.build, self.durable, self.options = build, durable, dict(options or {})

    @abstractmethod
    def url_of(self, database: str) -> str: ...

    @abstractmethod
    def execute(self, statement: str) -> list[tuple[Any, ...]]:
        """Runs one statement as the administrator, and gives its rows."""

    @abstractmethod
    def _initialize_command(self, data: Path) -> Sequence[object]: ...

    def create_database(self) -> str:
        name = f"db_{secrets.token_hex(6)}"
        self.execute(f"CREATE DATABASE {name}")
        return self.url_of(name)

    def _setting_flags(self, settings: Options) -> list[str]:
        merged = {**settings, **({} if self.durable else self.without_fsync), **self.options}
        return [f"--{name}={value}" for name, value in merged.items()]

    def _prepare(self) -> None:
        # Initializing takes seconds, so each program does it once and its servers copy the result.
        if self.program not in _templates:
            _templates[self.program] = self._initialize()
        shutil.copytree(_templates[self.program], self.folder / "data")

    def _initialize(self) -> Path:
        scratch = Scratch()
        atexit.register(scratch.remove)
        self._hand_over(scratch.path)
        data = scratch.path / "data"
        command = [str(part) for part in self._initialize_command(data)]
        done = subprocess.run(
            command, cwd=scratch.path, capture_output=True, text=True, **self._identity()
        )
        if done.returncode:
            raise RuntimeError(f"{command[0]} failed:\n{done.stdout}{done.stderr}")
        return data
