import json
import os
import re
import shutil
import socket
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlencode

import pytest

from tests.servers.ports import HOST, Port
from tests.support import wait_until

EXAMPLES = Path(__file__).parents[1] / "examples"
DEMO = EXAMPLES / "demo"


def test_the_demo_runs_twice_and_leaves_nothing(make_project, tmp_path):
    project = make_project({"TMPDIR": str(tmp_path), "DATABASE_URL": "sqlite:///real.db"})
    before = {*project.path.rglob("*"), *DEMO.rglob("*")}
    for _ in range(2):
        done = project.run(DEMO / "run.py")
        _, _, waiting, worked, left, failed = re.split(r"\n\d\. ", done.stdout)
        assert "queuekit.db" in done.stderr
        assert re.findall(r"Receipt for order (\d)", worked) == ["1", "2", "3"]
        assert "Charged order 1 on attempt 2" in worked
        assert counts(waiting) == {"default": "2 0 0 0 0", "mail": "3 1 0 0 0"}
        assert counts(left) == {"default": "0 0 0 0 1", "mail": "0 1 0 0 0"}
        assert failed.count("order 2 has no address") == 1
        (tmp_path / f"queuekit-{os.getuid()}").rmdir()  # where workers' status files were
    assert {*project.path.rglob("*"), *DEMO.rglob("*"), *tmp_path.iterdir()} == before


def counts(table):
    """Ready, delayed, waiting, running and failed, by queue."""
    rows = re.findall(r"^\W*(default|mail)((?:\W+\d+){5})", table, re.MULTILINE)
    return {queue: " ".join(re.findall(r"\d+", numbers)) for queue, numbers in rows}


@pytest.fixture
def port():
    port = Port()
    yield port.number
    port.release()


def serve_fastapi(project, port):
    server = project.start("-m", "uvicorn", "main:app", "--host", HOST, "--port", port)
    return server, "application/json", json.dumps


def serve_django(project, port):
    project.run("manage.py", "migrate")
    server = project.start("manage.py", "runserver", "--noreload", f"{HOST}:{port}")
    return server, "application/x-www-form-urlencoded", urlencode


def serve_flask(project, port):
    project.run("-m", "flask", "create-tables")
    server = project.start("-m", "flask", "run", "--host", HOST, "--port", port)
    return server, "application/x-www-form-urlencoded", urlencode


SHOPS = {
    "fastapi_shop": serve_fastapi,
    "flask_shop": serve_flask,
    "django_shop": serve_django,
    "celery_shop": serve_django,
}


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


@pytest.mark.stores("sqlite", "redis")
@pytest.mark.parametrize("shop", SHOPS)
def test_only_an_accepted_order_gets_a_receipt(shop, own_store, make_project, port):
    project, on_redis = make_project(), own_store.kind == "redis"
    left_by_a_run = shutil.ignore_patterns("*.db*", "__pycache__")
    shutil.copytree(EXAMPLES / shop, project.path, ignore=left_by_a_run, dirs_exist_ok=True)
    if on_redis:
        with (project.path / ".env").open("a") as settings:
            settings.write(f"QUEUE_CONNECTION=redis\nREDIS_URL={own_store.server.url}\n")
    server, content_type, encode = SHOPS[shop](project, port)
    wait_until(lambda: is_listening(port) or not server.running, 60, "the server to listen")

    def order(name, card):
        body = encode({"email": f"{name}@example.com", "item": "tea", "card": card})
        with closing(HTTPConnection(HOST, port, timeout=60)) as connection:
            connection.request("POST", "/orders", body, {"Content-Type": content_type})
            return connection.getresponse().status

    assert order("bob", "declined") == 402
    assert order("ada", "good") == 201
    worker = project.worker("--processes", 1, *["--celery", "shop"] * (shop == "celery_shop"))
    worker.wait_for_output("Receipt to ada@example.com for order 1: tea", 60)
    assert order("bob", "declined") == 402
    own_store.server.stop()  # the READMEs say that Redis may be down; SQLite has nothing to stop
    assert order("cyd", "good") == 201
    own_store.server.start()
    worker.wait_for_output("Receipt to cyd@example.com for order 2: tea", 60)
    assert worker.stop() == 0

    # SQLite reuses a refused order's id, so its job would show as a second receipt.
    assert re.findall(r"Receipt to (\w+)", worker.output) == ["ada", "cyd"]
    stats = json.loads(project.cli("stats", "--json").stdout)
    assert stats["connection"] == ("redis" if on_redis else "database")
    assert not any(queue["ready"] or queue["failed"] for queue in stats["queues"].values())
    assert [file.name for file in project.path.glob("*.db")] == ["shop.db"]
    assert "Traceback" not in server.output + worker.output
