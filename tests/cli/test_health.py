"""`queuekit health`, run in this process against real workers."""

import json
import signal
import tempfile
from time import monotonic

import pytest

from queuekit.admin.health import from_store, judge
from queuekit.liveness import status_files
from queuekit.liveness.heartbeats import read_presences
from queuekit.liveness.status_files import Status
from queuekit.settings import connections
from tests.support import wait_until

pytestmark = pytest.mark.stores("redis")


@pytest.fixture
def probe(cli, app, monkeypatch, tmp_path_factory):
    """Waits for a verdict that has these words, and gives its exit status."""
    temporary = str(tmp_path_factory.mktemp("tmp"))
    monkeypatch.setenv("TMPDIR", temporary)
    monkeypatch.setattr(tempfile, "tempdir", temporary)
    monkeypatch.chdir(app.project.path)
    connections.reset()

    def wait_for(words, *flags):
        results = []

        def says_so():
            results.append(cli.run("health", "--patience", 2, *flags))
            return words in results[-1].out

        wait_until(says_so, 60, lambda: str(results[-1]))
        assert len(results[-1].out.splitlines()) == 1
        return results[-1].status

    return wait_for


def test_a_worker_from_start_to_freeze_to_death_and_its_successor(probe, app, cli):
    assert probe("No worker of") == 1
    worker = app.worker("--id", "mail-1")
    assert probe("Worker mail-1 is healthy") == 0
    assert probe("is healthy", "--id", " mail-1 ", "--connection", "REDIS") == 0
    assert probe("with the id mail-2 runs", "--id", "mail-2") == 1
    (seen,) = cli.json("health")["workers"]
    assert (seen["id"], seen["pid"], seen["healthy"]) == ("mail-1", worker.pid, True)
    worker.signal(signal.SIGSTOP)
    assert probe("stuck or frozen") == 1
    successor = app.worker("--id", "mail-2")
    assert probe("is healthy", "--id", "mail-2") == 0
    assert probe("mail-1 is stuck") == 1
    worker.kill()
    assert probe("Worker mail-2 is healthy") == 0
    assert successor.stop() == 0
    assert probe("No worker of") == 1
    assert json.loads(cli.run("health", "--json").out)["healthy"] is False


def test_it_imports_nothing_heavy_and_heeds_only_its_own_project(probe, app, make_project):
    app.worker()
    probe("is healthy")
    code = """
        import atexit, sys
        from queuekit.cli import main
        atexit.register(lambda: print(*sys.modules))
        main(["health"])
    """
    loaded = set(app.project.python(code).stdout.split())
    assert not {"jobs", "queuekit.application", "redis", "sqlalchemy", "asyncio", "psutil"} & loaded
    other = make_project()
    assert "No worker of" in other.cli("health", check=False).stdout
    assert not list(other.path.glob("*.db"))


@pytest.mark.stores("redis", "postgres", "mariadb")
def test_a_silent_store_shows_and_so_does_its_return(probe, app, store):
    with store.proxy() as proxy:
        worker = app.worker(env=proxy.env | {"REDIS_TIMEOUT": "1", "DATABASE_TIMEOUT": "1"})
        probe("is healthy")
        proxy.swallow()
        assert probe("no answer from its store") == 1
        worker.wait_for_output("keeps trying")
        proxy.heal(close=False)
        assert probe("is healthy") == 0
        app.send("quick")
        app.wait_for(1)


def test_code_that_does_not_load_shows_and_a_draining_worker_is_healthy(probe, app, cli):
    app.send("gated")
    worker = app.worker("--grace", 600)
    app.wait_for(1)
    app.project.write("more.py", "import queuekit, missing\n@queuekit.job\ndef more(): ...")
    cli("restart")
    assert probe("has had no runner") == 1
    worker.signal(signal.SIGTERM)
    assert probe("is healthy") == 0


def test_a_worker_that_found_no_jobs_is_not_healthy(probe, app):
    (app.project.path / "jobs.py").unlink()
    app.worker()
    assert probe("has found no @job") == 1
    (seen,) = from_store(app.backend, app.project.path)
    assert "has found no @job" in judge(seen, 10).reason


def test_a_deleted_file_returns_and_a_dead_workers_is_swept(probe, app):
    first = app.worker()
    probe("is healthy")
    first.kill()
    second = app.worker()
    wait_until(lambda: [e and e.pid for _, e in status_files.read_statuses()] == [second.pid])
    next(status_files.read_statuses())[0].unlink()
    status_files.folder().rmdir()
    wait_until(lambda: [e and e.pid for _, e in status_files.read_statuses()] == [second.pid])


def test_without_a_private_folder_the_worker_works_and_the_store_is_asked(probe, app):
    status_files.location().mkdir()
    status_files.location().chmod(0o777)
    app.send("quick")
    worker = app.worker()
    app.wait_for(1)
    assert probe("is healthy") == 0
    assert not list(status_files.location().iterdir())
    worker.kill()
    assert read_presences(app.backend)
    assert probe("No worker of") == 1


def test_a_worker_that_has_not_reached_its_store_is_not_healthy(cli):
    now = monotonic()
    assert "not reached" in judge(Status("a", 1, "", "", now, now, None), 10).reason
    assert "at least 2" in cli.error("health", "--patience", "nan")
