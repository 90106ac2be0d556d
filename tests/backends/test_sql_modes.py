"""MySQL and MariaDB servers whose settings change what a statement means."""

import json

import pytest
from sqlalchemy import text

from queuekit import ConfigError, configure, dispatch_by_name
from queuekit.contracts import Attempts, Outcome, Write, grouping
from queuekit.settings import connections
from queuekit.testing.conformance.steps import ids, job, settle, take
from tests.backends.sql import engine_of
from tests.servers import MySQL
from tests.support import Store

MODES = ["ORACLE", "ANSI,NO_BACKSLASH_ESCAPES,EMPTY_STRING_IS_NULL", ""]
AWKWARD = 'it\'s \\ "é\u2019" %s'


@pytest.fixture(scope="module")
def server():
    with MySQL(options={"log-bin": "binlog", "server-id": 1}) as server:
        yield server


@pytest.fixture
def env(server):
    yield Store.on(server, "mariadb").env
    connections.reset()
    server.execute("SET GLOBAL sql_mode = DEFAULT, GLOBAL binlog_format = 'MIXED'")


def exercise(backend):
    payload, attempts = AWKWARD.encode() + b"\0\xff", Attempts(1, 0, AWKWARD, AWKWARD)
    backend.push([job("a", payload=payload, headers=AWKWARD), job("b"), job("c", key="fk")])
    a, b, c = take(backend)
    assert (a.payload, a.headers, b.headers, c.key) == (payload, AWKWARD, "", "fk")
    settle(backend, [b, c], [Outcome(a, "fail", attempts)])
    assert backend.find(["a"])[0].attempts == attempts
    backend.push([job("d", group=grouping.group_text("g"))])
    assert ids(take(backend)) == ["d"]
    assert backend.write_records([Write("kind", "it's \\", b"", 60, None)])
    assert backend.read_records("kind", ["it's \\"])["it's \\"].value == b""
    assert list(backend.survey().waits) == list(backend.counts()) == ["default"]


@pytest.mark.parametrize("mode", MODES)
def test_the_server_s_sql_mode_makes_no_difference(server, env, connect, mode):
    server.execute(f"SET GLOBAL sql_mode = '{mode}'")
    exercise(connect(env))
    with engine_of(server.url, pool_size=1, max_overflow=0) as engine:
        exercise(connect(env, {"engine": engine}, QUEUE_PREFIX=f"{env['QUEUE_PREFIX']}_own"))
        with engine.connect() as connection:
            assert connection.scalar(text("SELECT @@sql_mode = @@global.sql_mode"))


@pytest.mark.parametrize("mode", MODES)
def test_nor_does_it_inside_the_application_s_transaction(server, env, connect, mode):
    server.execute(f"SET GLOBAL sql_mode = '{mode}'")
    configure(**env)
    backend = connect(env)
    with engine_of(server.url) as engine, engine.begin() as connection:
        for _ in range(2):
            dispatch_by_name("a", {"text": AWKWARD}, transaction=connection)
        assert backend.counts() == {}
    assert [json.loads(each.payload) for each in take(backend)] == [{"text": AWKWARD}] * 2


def test_a_statement_based_binary_log_is_named(server, env, connect):
    connect(env).migrate()
    server.execute("SET GLOBAL binlog_format = 'STATEMENT'")
    backend = connect(env)
    with pytest.raises(ConfigError, match=r"binlog_format=STATEMENT.*MIXED or ROW"):
        backend.push([job("a")])
    assert [each.topic for each in backend.diagnose() if each.level == "error"] == ["binary log"]

    configure(**env)
    with (
        engine_of(server.url, isolation_level="READ COMMITTED") as engine,
        pytest.raises(ConfigError, match="binlog_format=STATEMENT"),
        engine.begin() as connection,
    ):
        dispatch_by_name("a", transaction=connection)
