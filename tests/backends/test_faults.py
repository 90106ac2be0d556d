"""Stores that are out of reach, silent, or of a newer format."""

from contextlib import suppress

import pytest

from queuekit.contracts import COMMAND, FORMAT, BlockEntry, Filter, Signal
from queuekit.errors import ConfigError, ConnectionFailed, OutcomeUnknown
from queuekit.testing.conformance.steps import HOUR, QUEUE, hold, ids, job, settle, snapshot, take
from tests.backends.sql import table
from tests.support import wait_until

pytestmark = pytest.mark.stores("redis", "postgres", "mariadb")


def operations(backend, held):
    return [
        lambda: backend.push([job("b")]),
        lambda: take(backend),
        lambda: backend.renew([held], HOUR),
        lambda: settle(backend, [held]),
        lambda: backend.signal([Signal(QUEUE, "a", "s")]),
        lambda: backend.read_signals(QUEUE, ["a"]),
        lambda: backend.reclaim(QUEUE, held.token, crashed=True),
        lambda: backend.pause(QUEUE, None),
        lambda: backend.write_record(COMMAND, "restart", b"", None),
        lambda: backend.read_records(COMMAND),
        lambda: backend.browse(QUEUE, "ready", 0, 1),
        lambda: backend.scan(QUEUE, "ready", Filter(), 1),
        lambda: backend.find(["a"]),
        lambda: backend.cancel(QUEUE, ["a"], ["ready"]),
        lambda: backend.remove(QUEUE, "ready", ["a"]),
        lambda: backend.revive(QUEUE, {"a": None}),
        lambda: backend.end_delay(QUEUE, ["a"]),
        lambda: backend.scan_records(COMMAND),
        lambda: backend.read_results(["a"]),
        lambda: backend.list_history(1),
        lambda: backend.read_history([BlockEntry(QUEUE, "0" * 32, "a", "a", b"", 0)]),
        lambda: backend.replace_history(QUEUE, ["0" * 32], None),
        lambda: backend.trim_history("", 0),
        backend.history_size,
        backend.scan_results,
        backend.expire_results,
        backend.survey,
        backend.watch,
        backend.counts,
        backend.migrate,
        backend.diagnose,
    ]


def test_an_unreachable_store_is_named_and_used_again_when_it_is_back(store, connect):
    with store.proxy() as proxy:
        used, fresh = connect(proxy.env), connect(proxy.env)
        held = hold(used, "a")
        used.close()
        proxy.refuse()
        for operation in operations(used, held) + operations(fresh, held):
            with pytest.raises(ConnectionFailed, match=rf"^Cannot connect to .*:{proxy.port}\b"):
                operation()
        proxy.heal()
        settle(fresh, [held])
        assert used.counts() == {}


def test_a_connection_that_closed_while_idle_costs_no_error(store, connect):
    with store.proxy() as proxy:
        backend = connect(proxy.env)
        held = hold(backend, "a")
        backend.close()
        backend.counts()
        proxy.cut()
        proxy.heal()  # by now the client's end has been closed
        settle(backend, [held])
        assert backend.counts() == {}


def test_a_push_whose_reply_is_lost_is_not_sent_again(store, connect):
    with store.proxy() as proxy:
        backend = connect(proxy.env)
        hold(backend, "a")
        proxy.drop_replies(b"unanswered", close=True)
        with pytest.raises(OutcomeUnknown, match="No reply"):
            backend.push([job("unanswered")])
        assert proxy.dropped_replies == 1
        proxy.heal()
        assert ids(take(backend)) == ["unanswered"]


def test_a_silent_store_times_out(store, connect):
    connect(store.env).migrate()
    with store.proxy() as proxy:
        backend = connect(proxy.env, REDIS_TIMEOUT="1", DATABASE_TIMEOUT="1")

        def connected():
            with suppress(ConnectionFailed, OutcomeUnknown):  # a busy machine can take a second
                return backend.counts() == {}

        wait_until(connected)
        proxy.swallow()
        with pytest.raises((ConnectionFailed, OutcomeUnknown), match=f":{proxy.port}"):
            backend.counts()


@pytest.mark.stores("default")
def test_a_store_of_a_newer_format_is_refused_and_left_alone(store, backend, connect):
    def stamp(format):
        if store.kind == "redis":
            return store.server.execute("HSET", f"{store.prefix}:{{@}}:meta", "migrated_to", format)
        value = f"CAST('{format}' AS BLOB)" if store.kind == "sqlite" else f"'{format}'"
        return store.server.execute(f"UPDATE {table(store, 'records')} SET value = {value}")

    held = hold(backend, "a", 0)
    before = snapshot(backend, "ab"), backend.survey()
    stamp(FORMAT + 1)
    for operation in operations(connect(store.env), held):
        with pytest.raises(
            ConfigError, match=f"format {FORMAT + 1}.*reads format {FORMAT}.*Upgrade"
        ):
            operation()
    stamp(FORMAT)
    assert (snapshot(backend, "ab"), backend.survey()) == before
