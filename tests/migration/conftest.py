"""Projects whose store is written by the last release of format 1, run from this repository."""

import json
import shutil
from pathlib import Path

import pytest

import queuekit
from queuekit.settings import connections
from tests.support import released, wait_until


@pytest.fixture(scope="session")
def old(tmp_path_factory):
    """The environment in which a project's commands run that release."""
    return released.extract(released.FORMAT_1, tmp_path_factory.mktemp("format1")) | {"IS_OLD": "1"}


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
