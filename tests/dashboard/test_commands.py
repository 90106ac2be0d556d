import io
import socket
import sys
from types import SimpleNamespace

import pytest

from queuekit import ConnectionFailed
from queuekit.cli import stats

pytestmark = pytest.mark.stores("sqlite")


def test_another_address_needs_a_password(cli):
    assert "Set QUEUE_DASHBOARD_PASSWORD" in cli.error("dashboard", "--host", "0.0.0.0")


def test_a_port_in_use_is_one_line(cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"Port {port} is in use" in cli.error("dashboard", "--port", port)


def test_a_missing_extra_is_one_line(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "jinja2", None)
    assert "`web` extra" in cli.error("dashboard")


def test_watch_needs_a_terminal(cli):
    assert "stats --json" in cli.error("stats", "--watch")


def test_watch_follows_the_store_through_an_outage(cli, monkeypatch):
    store, screen = cli.backend, io.StringIO()
    screen.isatty = lambda: True

    def down():
        raise ConnectionFailed("The [bold]store is down.")

    def interrupt():
        raise KeyboardInterrupt

    steps = [
        lambda: monkeypatch.setattr(store, "counts", down),
        lambda: (monkeypatch.delattr(store, "counts"), cli.push(1234, "mail")),
        interrupt,
    ]
    clock = SimpleNamespace(**vars(stats.time) | {"sleep": lambda _: steps.pop(0)()})
    monkeypatch.setattr(stats, "time", clock)
    monkeypatch.setenv("TERM", "xterm")
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", screen)
        patch.setattr("rich._console", None)
        assert cli.run("stats", "--watch").status == 130
    before, _, after = screen.getvalue().partition("The [bold]store is down. Trying again.")
    assert "No worker is running" in before and "mail" not in before
    assert "mail" in after and "1,234" in after
