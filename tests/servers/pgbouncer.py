from collections.abc import Sequence
from typing import Any

import psycopg

from .binaries import find_program
from .ports import HOST
from .postgres import Postgres
from .process import ProcessServer
from .server import Options


class PgBouncer(ProcessServer):
    """PgBouncer in transaction mode, before its own `postgres`, which `stop` and `kill` spare."""

    kind = "postgres"
    refuses_root = True

    def __init__(self, *, durable: bool = False, options: Options | None = None) -> None:
        super().__init__()
        self.postgres = Postgres(durable=durable)
        self.options = dict(options or {})

    @property
    def url(self) -> str:
        return self._reroute(self.postgres.url)

    def create_database(self) -> str:
        return self._reroute(self.postgres.create_database())

    def execute(self, statement: str) -> list[tuple[Any, ...]]:
        return self.postgres.execute(statement)

    def stop(self) -> None:
        # No signal means "stop now" in every version, and PgBouncer has nothing to save.
        self.kill()

    def _reroute(self, url: str) -> str:
        return url.replace(f":{self.postgres.port}/", f":{self.port}/")

    def _prepare(self) -> None:
        self._program = find_program("pgbouncer")
        self._cleanup.enter_context(self.postgres)
        settings = {
            "listen_addr": HOST,
            "listen_port": self.port,
            "unix_socket_dir": "",
            "auth_type": "any",
            "pool_mode": "transaction",
            "max_client_conn": 500,
            "server_login_retry": 1,
            # Each transaction gets another server connection, which exposes any session state.
            "server_round_robin": 1,
            **self.options,
        }
        lines = [
            "[databases]",
            f"* = host={HOST} port={self.postgres.port} user=postgres",
            "[pgbouncer]",
            *(f"{name} = {value}" for name, value in settings.items()),
        ]
        (self.folder / "pgbouncer.ini").write_text("\n".join(lines) + "\n")

    def _command(self) -> Sequence[object]:
        return [self._program, self.folder / "pgbouncer.ini"]

    def _answers(self) -> bool:
        try:
            with psycopg.connect(self.url, connect_timeout=10) as connection:
                connection.execute("SELECT 1")
        except psycopg.OperationalError:
            return False
        return True
