"""How an idle worker learns of new jobs: LISTEN, SQLite's change counter, or a poll."""

import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from queuekit.contracts import Survey
from queuekit.contracts.system import readiness
from queuekit_sql import forking
from queuekit_sql.database import Database

_REST_FOR_EACH_SECOND, _LONGEST_REST = 20, 2.0


class _OnOwnConnection:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._open()

    def _open(self) -> None:
        self._pooled = self._database.own_connection()
        self._connection: Any = self._pooled.dbapi_connection

    def _guarded(self, step: Callable[[], Any]) -> Any:
        try:
            return step()
        except self._database.driver_error as error:
            self.close()
            raise self._database.explain(error, self._database.dialect.fault(error)) from error

    def close(self) -> None:
        self._connection.close()


class Listener(_OnOwnConnection):
    def __init__(self, database: Database) -> None:
        super().__init__(database)
        self._guarded(lambda: self._connection.execute(f'LISTEN "{database.dialect.prefix}"'))
        self._readable = readiness(self._connection.fileno())
        self._heard = time.monotonic()
        self._messages: list[str] = []
        self._connection.add_notify_handler(lambda note: self._messages.append(note.payload))

    def wait(self, timeout: float) -> set[str] | None:
        if self._readable(timeout * 1000):
            self._guarded(self._read)
        elif time.monotonic() - self._heard > 15:  # The link may have died silently.
            self._guarded(lambda: self._connection.execute("SELECT 1"))
            self._heard = time.monotonic()
        messages, self._messages = self._messages, []
        return None if "" in messages else set(" ".join(messages).split())

    def _read(self) -> None:
        self._connection.pgconn.consume_input()
        while note := self._connection.pgconn.notifies():
            self._messages.append(note.extra.decode())


class ChangeCounter(_OnOwnConnection):
    def __init__(self, database: Database) -> None:
        self._database = database
        self._connection = None
        self.lock: AbstractContextManager[Any] = threading.RLock()
        forking.sqlite_holders.add(self)
        self._version = self._guarded(self._read)
        self._changed_at = time.monotonic()

    def _read(self) -> Any:
        with self.lock:
            if self._connection is None:
                self._open()
            # Each connection has a count of its own, so a new one counts as a change.
            return self._connection, self._connection.execute("PRAGMA data_version").fetchall()

    def close(self) -> None:
        with self.lock:
            if self._connection is not None:
                super().close()
                self._connection = None

    def wait(self, timeout: float) -> set[str] | None:
        deadline = time.monotonic() + timeout
        while True:
            time.sleep(min(self._pause(), timeout))
            before, self._version = self._version, self._guarded(self._read)
            if self._version != before:
                self._changed_at = time.monotonic()
                return None
            if time.monotonic() >= deadline:
                return set()

    def _pause(self) -> float:
        quiet = time.monotonic() - self._changed_at
        if quiet > 6:  # Not even a worker's heartbeat was written, so the file must be locked.
            return 0.2
        return 0.01 if quiet < 0.5 else 0.025


class Poller:
    """Looks often just after there was work, and eight times a second when there is none.

    A poll steps over the rows of jobs that have just ended, so it is slowest when the server is
    busiest. Polls then become rarer, or those of many workers would slow the work itself.
    """

    def __init__(self, survey: Callable[[], Survey]) -> None:
        self._survey = survey
        self._pause = 0.02
        self._not_before = 0.0
        self._seen = survey()

    def wait(self, timeout: float) -> set[str] | None:
        deadline = time.monotonic() + timeout
        while True:
            rest = self._not_before - time.monotonic()
            time.sleep(min(max(self._pause, rest), timeout))
            if rest > timeout:
                return set()
            last, began = self._seen, time.monotonic()
            self._seen = self._survey()
            now = time.monotonic()
            self._not_before = now + min((now - began) * _REST_FOR_EACH_SECOND, _LONGEST_REST)
            if self._seen.commands != last.commands:
                return None
            if self._seen.cancelled.items() - last.cancelled.items():
                return None
            before = last.waits
            changed = self._seen.waits.keys() != before.keys()
            self._pause = 0.02 if changed else min(self._pause * 1.5, 0.125)
            # A wait shrinks as time passes. One that shrinks faster has a new job behind it.
            sooner = {
                queue
                for queue, wait in self._seen.waits.items()
                if wait == 0 or wait < before.get(queue, float("inf")) - 0.5
            }
            if sooner or time.monotonic() >= deadline:
                return sooner

    def close(self) -> None:
        pass
