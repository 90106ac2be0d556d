"""The fault tests prove nothing unless the servers really stop and the proxy really loses bytes."""

import pytest

from tests.support import Store


@pytest.mark.stores("all")
def test_an_own_store_keeps_a_write_through_a_crash_and_a_restart(own_store: Store):
    server = own_store.server
    if own_store.name == "cluster":
        node = server.owner_of(server.slot_of("kept"))
    else:
        node = server.primary if own_store.name == "sentinel" else server
    if own_store.kind == "redis":
        node.execute("SET", "kept", "yes")
        read, expected = ("GET", "kept"), "yes"
    else:
        node.execute("CREATE TABLE kept AS SELECT 7 AS n")
        read, expected = ("SELECT n FROM kept",), [(7,)]
    env = server.env

    server.kill()
    server.start()
    assert node.execute(*read) == expected
    server.restart()
    assert node.execute(*read) == expected
    assert server.env == env
