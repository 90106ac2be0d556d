import multiprocessing
import sqlite3
from contextlib import closing

import pytest

from queuekit.errors import ConfigError, ConnectionFailed
from queuekit.testing.conformance.steps import PATIENCE, hold, ids, job, take

pytestmark = pytest.mark.stores("sqlite")


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("watching", [False, True])
def test_a_forked_child_loses_nothing_when_its_parent_closes(backend, watching):
    context = multiprocessing.get_context("fork")
    step = context.Barrier(2, timeout=PATIENCE)
    hold(backend, "held")
    watcher = backend.watch()
    if not watching:
        watcher.close()

    def in_child():
        backend.push([job("a")])
        step.wait()
        step.wait()
        backend.push([job("b")])

    child = context.Process(target=in_child)
    child.start()
    try:
        step.wait()
        if watching:
            assert watcher.wait(PATIENCE) is None
        watcher.close()
        backend.close()
        step.wait()
        child.join(PATIENCE)
        assert child.exitcode == 0
    finally:
        child.kill()
        child.join()
    assert ids(take(backend)) == ["a", "b"]


@pytest.mark.parametrize(("shared", "mode"), [(False, "wal"), (True, "delete")])
def test_only_a_file_of_its_own_is_switched_to_wal(store, backend, shared, mode):
    if shared:
        store.server.execute("CREATE TABLE orders (id INTEGER)")
    hold(backend, "a")
    assert store.server.execute("PRAGMA journal_mode") == [(mode,)]


def test_a_lock_that_is_never_freed_is_reported(store, connect):
    backend = connect(store.env, DATABASE_TIMEOUT="0.1")
    backend.migrate()
    with closing(sqlite3.connect(store.server.path, isolation_level=None)) as application:
        application.execute("BEGIN IMMEDIATE")
        with pytest.raises(ConnectionFailed, match=r"stays locked.*long transaction"):
            backend.push([job("a")])
    assert backend.counts() == {}


def test_a_missing_folder_is_named(store, connect, tmp_path):
    with pytest.raises(ConnectionFailed, match=rf"{tmp_path}/gone/jobs\.db.*folder"):
        connect(store.env, DATABASE_URL="sqlite:///gone/jobs.db").push([job("a")])


def test_a_file_that_is_not_a_database_is_left_alone(store, backend):
    store.server.path.write_text("notes\n" * 100)
    with pytest.raises(ConfigError, match=r"not a database.*DATABASE_URL"):
        backend.push([job("a")])
    assert store.server.path.read_text() == "notes\n" * 100


@pytest.mark.stores("sqlite")
def test_no_other_database_s_dialect_is_imported(project):
    code = "import sys, queuekit; queuekit.dispatch_by_name('a'); print(*sys.modules)"
    loaded = set(project.python(code).stdout.split())
    assert "sqlalchemy.dialects.sqlite" in loaded
    assert not {"sqlalchemy.dialects.mysql", "sqlalchemy.dialects.postgresql"} & loaded
