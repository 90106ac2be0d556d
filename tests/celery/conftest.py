import json
from pathlib import Path
from textwrap import dedent

import pytest

PRELUDE = """
import json, queuekit
from celery import chain, chord, group
from shop import *
def outcome(result):
    result.get(timeout=90, propagate=False)
    return result.state, result.result if result.successful() else type(result.result).__name__
"""


class Shop:
    """A project with `shop.py`, whose results are kept in Redis."""

    def __init__(self, app):
        self.app, self.project = app, app.project
        self.records, self.wait_for, self.cli = app.records, app.wait_for, app.cli
        self.project.write("shop.py", Path(__file__).with_name("shop.py").read_text())

    def append(self, code):
        self.project.write("shop.py", (self.project.path / "shop.py").read_text() + code)

    def configure(self, **options):
        self.project.env["OPTIONS"] = json.dumps(options)

    def worker(self, *flags, **options):
        return self.app.worker("--celery", "shop", *flags, **options)

    def drain(self, *flags):
        return self.app.drain("--celery", "shop", *flags)

    def run(self, code):
        """Run code as a producer, and give the value of its last line."""
        *lines, last = dedent(code).strip().splitlines()
        source = "\n".join([PRELUDE, *lines, f"print(json.dumps({last}))"])
        return json.loads(self.project.python(source).stdout)

    def error(self, code):
        done = self.project.python(PRELUDE + dedent(code), check=False)
        assert done.returncode
        return done.stderr.splitlines()[-1]

    def outcome(self, id):
        return self.run(f"outcome(app.AsyncResult({id!r}))")

    def jobs(self, *flags):
        return json.loads(self.cli("jobs", "--json", *flags).stdout)


@pytest.fixture
def make_shop(make_app, shared_server):
    def make(env):
        return Shop(make_app({**env, "RESULTS": shared_server("redis").url}))

    return make


@pytest.fixture
def shop(store, make_shop):
    return make_shop(store.env)
