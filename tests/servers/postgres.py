import signal
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import psycopg

from .binaries import find_program
from .container import Image
from .ports import HOST
from .sql import SQLServer

_WITHOUT_FSYNC = {"fsync": "off", "synchronous_commit": "off", "full_page_writes": "off"}


class Postgres(SQLServer):
    """PostgreSQL, trusting every local user. `options` are postgresql.conf settings."""

    kind = "postgres"
    stop_signal = signal.SIGINT  # SIGTERM waits for clients to leave.
    discard_signal = signal.SIGQUIT  # SIGKILL leaks shared memory.
    refuses_root = True
    without_fsync = _WITHOUT_FSYNC

    @property
    def program(self) -> Path:
        return find_program("postgres", build=self.build).resolve()

    @property
    def url(self) -> str:
        return self.url_of("postgres")

    def url_of(self, database: str) -> str:
        return f"postgresql://postgres@{HOST}:{self.port}/{database}"

    def execute(self, statement: str) -> list[tuple[Any, ...]]:
        with psycopg.connect(self.url, autocommit=True, connect_timeout=10) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else []

    def _initialize_command(self, data: Path) -> Sequence[object]:
        flags = ["--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C"]
        return [self.program.with_name("initdb"), *flags, "--no-sync", data]

    def _command(self) -> Sequence[object]:
        settings = {
            "listen_addresses": HOST,
            "port": self.port,
            "unix_socket_directories": "",
            "max_connections": 200,
        }
        return [self.program, "-D", self.folder / "data", *self._setting_flags(settings)]

    def _image(self) -> Image:
        env = {"POSTGRES_HOST_AUTH_METHOD": "trust"}
        return Image("postgres:17", 5432, self._setting_flags({}), env)

    def _answers(self) -> bool:
        try:
            return bool(self.execute("SELECT 1"))
        except psycopg.OperationalError:
            return False
