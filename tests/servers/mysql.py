import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pymysql

from .binaries import find_program
from .container import Image
from .ports import HOST
from .sql import SQLServer

_DATABASE = "app"
_WITHOUT_FSYNC = {"innodb-flush-log-at-trx-commit": 0, "innodb-doublewrite": 0, "sync-binlog": 0}


class MySQL(SQLServer):
    """MariaDB, or with `build="mysql57"` or `"mysql84"`, MySQL. `options` are server flags."""

    kind = "mysql"
    without_fsync = _WITHOUT_FSYNC

    @property
    def program(self) -> Path:
        return find_program("mysqld" if self.build else "mariadbd", build=self.build)

    @property
    def url(self) -> str:
        return self.url_of(_DATABASE)

    def url_of(self, database: str) -> str:
        return f"mysql://root@{HOST}:{self.port}/{database}"

    def execute(self, statement: str) -> list[tuple[Any, ...]]:
        with self._connect(_DATABASE) as connection, connection.cursor() as cursor:
            cursor.execute(statement)
            return list(cursor.fetchall())

    def _connect(self, database: str | None) -> "pymysql.Connection[Any]":
        return pymysql.connect(
            host=HOST, port=self.port, user="root", database=database, autocommit=True
        )

    def _flags(self, data: Path) -> list[str]:
        # Servers delete each other's temporary tables at start if they share a tmpdir.
        flags = ["--no-defaults", f"--datadir={data}", f"--tmpdir={data.parent}"]
        return [*flags, "--user=root"] if os.geteuid() == 0 else flags

    def _initialize_command(self, data: Path) -> Sequence[object]:
        if self.build:
            return [self.program, *self._flags(data), "--initialize-insecure"]
        return [
            find_program("mariadb-install-db"),
            *self._flags(data),
            "--auth-root-authentication-method=normal",
            "--skip-test-db",
            "--innodb-log-file-size=8M",
        ]

    def _command(self) -> Sequence[object]:
        settings = {
            "bind-address": HOST,
            "port": self.port,
            "socket": "mysql.sock",
            "character-set-server": "utf8mb4",
            "max-connections": 300,
            "loose-mysqlx": "OFF",  # MySQL 8 would also listen on a fixed port.
        }
        return [self.program, *self._flags(self.folder / "data"), *self._setting_flags(settings)]

    def _image(self) -> Image:
        env = {"MARIADB_ALLOW_EMPTY_ROOT_PASSWORD": "1"}
        return Image("mariadb:11", 3306, self._setting_flags({}), env)

    def _answers(self) -> bool:
        try:
            with self._connect(None) as connection:
                connection.query(f"CREATE DATABASE IF NOT EXISTS {_DATABASE}")
        except pymysql.OperationalError:
            return False
        return True
