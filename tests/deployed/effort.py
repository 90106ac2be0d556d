"""How much a store does for a call, in a unit that a busy machine does not change."""

from collections.abc import Callable

from sqlalchemy import event

from queuekit.contracts import Backend
from tests.support import Store, wait_until


def effort(store: Store, backend: Backend, call: Callable[[], object]) -> int:
    """Commands on Redis, rows and index entries read on a server, and steps on SQLite."""
    if store.kind == "sqlite":
        return _sqlite_steps(backend, call)
    total = {"redis": _commands, "postgres": _postgres_reads, "mysql": _mysql_reads}[store.kind]
    before = total(store, backend)
    call()
    return total(store, backend) - before


def _commands(store: Store, backend: Backend) -> int:
    with store.server.client() as client:
        return sum(each["calls"] for each in client.info("commandstats").values())


def _postgres_reads(store: Store, backend: Backend) -> int:
    backend.close()  # A session reports its counts when it ends.
    sessions = "SELECT 1 FROM pg_stat_activity WHERE application_name = 'queuekit'"
    wait_until(lambda: not store.server.execute(sessions))
    ours = f"WHERE schemaname = '{store.prefix}'"
    ((total,),) = store.server.execute(
        f"SELECT (SELECT sum(seq_tup_read) FROM pg_stat_user_tables {ours})"
        f" + (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes {ours})"
    )
    return int(total)


def _mysql_reads(store: Store, backend: Backend) -> int:
    # Entries that an index condition rejects are examined too, and only MariaDB counts them.
    rows = store.server.execute("SHOW GLOBAL STATUS LIKE 'Handler%'")
    return sum(int(count) for name, count in rows if "_read_" in name or "icp_attempts" in name)


def _sqlite_steps(backend: Backend, call: Callable[[], object]) -> int:
    steps = []

    def count_steps(connection, record):
        connection.set_progress_handler(lambda: steps.append(10), 10)

    backend.close()
    event.listen(backend._database.engine, "connect", count_steps)
    call()
    event.remove(backend._database.engine, "connect", count_steps)
    return sum(steps)
