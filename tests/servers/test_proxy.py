"""The fault tests prove nothing unless the proxy loses exactly what it says it does."""

import socket
import time

import pytest

from tests.support import wait_until

pytestmark = pytest.mark.stores("redis")


@pytest.fixture
def proxy(store):
    with store.proxy() as proxy:
        yield proxy


@pytest.fixture
def link(proxy):
    with connect(proxy) as link:
        assert ask(link, "PING") == b"+PONG\r\n"
        yield link


def connect(proxy):
    return socket.create_connection(("127.0.0.1", proxy.port), timeout=30)


def ask(link, command):
    """The reply; empty if the link is closed."""
    try:
        link.sendall(f"{command}\r\n".encode())
        return link.recv(100)
    except ConnectionError:
        return b""


def assert_silent(link, command):
    link.settimeout(0.2)
    with pytest.raises(TimeoutError):
        ask(link, command)
    link.settimeout(30)


def test_env_is_the_stores_own_at_the_proxys_port(store, proxy):
    assert proxy.env == store.env | {"REDIS_URL": f"redis://127.0.0.1:{proxy.port}/0"}


def test_cut_closes_open_links_only(proxy, link):
    proxy.cut()
    assert ask(link, "PING") == b""
    with connect(proxy) as fresh:
        assert ask(fresh, "PING") == b"+PONG\r\n"


def test_refuse_lasts_until_healed(proxy, link):
    proxy.refuse()
    assert ask(link, "PING") == b""
    with pytest.raises(ConnectionRefusedError):
        connect(proxy)
    proxy.heal()
    with connect(proxy) as fresh:
        assert ask(fresh, "PING") == b"+PONG\r\n"


def test_delay_holds_both_directions(proxy, link):
    proxy.delay(0.1)
    began = time.monotonic()
    assert ask(link, "PING") == b"+PONG\r\n"
    assert time.monotonic() - began >= 0.19


def test_swallow_delivers_nothing_and_closes_nothing(store, proxy, link):
    proxy.swallow()
    assert_silent(link, f"INCR {store.prefix}")
    assert store.server.execute("GET", store.prefix) is None


def test_drop_replies_delivers_the_command(store, proxy, link):
    proxy.drop_replies()
    assert_silent(link, f"INCR {store.prefix}")
    wait_until(lambda: proxy.dropped_replies)
    assert store.server.execute("GET", store.prefix) == "1"
    proxy.heal()
    assert ask(link, "PING") == b""


def test_drop_replies_can_wait_for_one_command_and_then_close(store, proxy, link):
    proxy.drop_replies(after=b"INCR", close=True)
    assert ask(link, "PING") == b"+PONG\r\n"
    assert ask(link, f"INCR {store.prefix}") == b""
    assert store.server.execute("GET", store.prefix) == "1"
