"""Projects whose store is written by the last release of format 1, run from this repository."""

import io
import json
import os
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest

import queuekit
from queuekit.settings import connections
from tests.servers.waiting import wait_until

FORMAT_1 = "8ff36fc"
PACKAGES = ("queuekit", "queuekit_redis/src", "queuekit_sql/src")


@pytest.fixture(scope="session")
def old(tmp_path_factory):
    """The environment in which a project's commands run that release."""
    folder = tmp_path_factory.mktemp("format1")
    command = ["git", "archive", FORMAT_1, *PACKAGES]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True)
    assert not done.returncode, f"These tests need a clone with {FORMAT_1}: {done.stderr}"
    with tarfile.open(fileobj=io.BytesIO(done.stdout)) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(folder)
    paths = [folder, *(folder / each for each in PACKAGES[1:])]
    return {"PYTHONPATH": os.pathsep.join(map(str, paths)), "IS_OLD": "1"}


@pytest.fixture
def shop(project, store):
    """It fails over to a SQLite file. This process has its settings too."""
    site = Path(__file__).with_name("site")
    shutil.copytree(site, project.path, dirs_exist_ok=True)
    project.env |= {
        "QUEUE_CONNECTION": "failover",
        "QUEUE_FAILOVER": f"{store.env['QUEUE_CONNECTION']},spare",
        "QUEUE_SPARE_CONNECTION": "database",
        "DATABASE_SPARE_URL": f"sqlite:///{project.path}/spare.db",
        "QUEUE_IMPORTS": "shop",
    }
    queuekit.configure(**project.env)
    yield project
    connections.reset()


@pytest.fixture
def backend(shop):
    return connections.configuration().connection().backend


@pytest.fixture
def half_done(shop, old):
    """Fills the store as `site/fill.py` describes, and gives the ids of what it has dispatched."""
    filling = shop.start("fill.py", env=old)
    filling.wait_for_output("Start a worker")
    worker = shop.worker("--queue", "default", "--processes", 1, "--concurrency", 8, env=old)
    wait_until(lambda: "Kill it" in filling.output or not filling.running, 60, "the old worker")
    worker.kill()
    (shop.path / "killed").touch()
    assert filling.wait() == 0
    return json.loads((shop.path / "ids.json").read_text())


def ran(project):
    """The labels of the runs that came to their end, with their repeats."""
    return sorted(each["ran"] for each in project.records() if "ran" in each)
