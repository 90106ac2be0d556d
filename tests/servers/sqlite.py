import secrets
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any

from .server import Server


class SQLite(Server):
    """A database file. It has no process to stop, and its durability is the client's choice."""

    kind = "sqlite"
    port = 0

    def __init__(self, *, durable: bool = False) -> None:
        super().__init__()
        self._folder: Path | None = None

    @property
    def path(self) -> Path:
        assert self._folder, "the server has not started"
        return self._folder / "app.db"

    @property
    def url(self) -> str:
        return f"sqlite:///{self.path}"

    def create_database(self) -> str:
        return f"sqlite:///{self.path.with_stem(f'db_{secrets.token_hex(6)}')}"

    def execute(self, statement: str) -> list[tuple[Any, ...]]:
        with closing(sqlite3.connect(self.path, timeout=30, isolation_level=None)) as connection:
            return connection.execute(statement).fetchall()

    def start(self) -> None:
        self._folder = self._folder or self._new_folder()

    def stop(self) -> None:
        pass

    def kill(self) -> None:
        pass
