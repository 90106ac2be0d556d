"""Migrating a store of format 1, with a stand-in for the core's part."""

from contextlib import closing, suppress
from dataclasses import replace
from types import SimpleNamespace

import pytest
from sqlalchemy import make_url

from queuekit.contracts import Result, Wait
from queuekit.errors import ConfigError, ConnectionFailed
from queuekit.testing.conformance.steps import (
    HOUR,
    ids,
    job,
    numbered,
    send,
    settle,
    take,
    together,
)
from queuekit_sql.session import Session
from tests.backends import format1
from tests.backends.sql import TABLES, definitions, engine_of, table

pytestmark = pytest.mark.stores("sqlite", "postgres", "mariadb", "mysql57", "mysql84")
REFUSED = r"format 1.*Stop the old workers.*queuekit migrate"


class Upgrade:
    def __init__(self):
        self.calls = []

    def check(self, store, format):
        self.calls.append(("check", format, store.read_records("worker")))

    def convert(self, store):
        settle(store, results=[Result("converted", b"", HOUR)])
        self.calls.append("convert")


class Killed(BaseException):
    pass


def another(store, name):
    return replace(store, env=store.env | {"QUEUE_PREFIX": store.prefix + name})


def schema_of(store):
    """Without the prefix, so that those of two stores can be compared."""
    own = [name if store.kind == "postgres" else table(store, name) for name in TABLES]
    found = definitions(store)
    return [str(found.get(name)).replace(store.prefix, "") for name in own]


@pytest.fixture
def old(store):
    old = another(store, "old")
    format1.create(old)
    format1.push(old, "a", key="k")
    return old


@pytest.fixture
def fresh(store, connect):
    fresh = another(store, "new")
    connect(fresh.env).migrate()
    return fresh


def test_format_1_is_refused_and_left_as_it_is(old, connect):
    backend, before = connect(old.env), schema_of(old)
    for call in backend.survey, backend.watch, backend.migrate, lambda: backend.push([job("b")]):
        with pytest.raises(ConfigError, match=REFUSED):
            call()
    with engine_of(old.server.url) as engine, closing(engine.raw_connection()) as own:
        joined = SimpleNamespace(
            paramstyle="pyformat", driver="", cursor=own.cursor, wait=lambda work: work()
        )
        for pushed in job("b"), job("c", wait=Wait()):
            with pytest.raises(ConfigError, match=REFUSED):
                backend.push_on(joined, [[pushed]])
    (finding,) = [each for each in backend.diagnose() if each.topic == "format"]
    assert finding.level == "error" and "queuekit migrate" in finding.fix
    assert schema_of(old) == before


def test_format_1_is_recognised_without_its_stamp(old, connect):
    old.server.execute(f"DELETE FROM {table(old, 'records')}")
    with pytest.raises(ConfigError, match=REFUSED):
        connect(old.env).survey()


def test_a_newer_format_is_refused(fresh, connect):
    connect(fresh.env).write_record("@format", "current", b"3", None)
    backend = connect(fresh.env)
    for call in backend.survey, backend.migrate:
        with pytest.raises(ConfigError, match=r"format 3.*Upgrade queuekit"):
            call()


def test_a_migrated_store_equals_a_fresh_one_and_keeps_its_jobs(old, fresh, connect):
    backend, upgrade = connect(old.env), Upgrade()
    backend.migrate(upgrade)
    assert upgrade.calls == [("check", 1, {}), "convert"]
    assert schema_of(old) == schema_of(fresh)
    assert backend.push([job("b", key="fk")]) == {"b": "a"}
    send(backend, "a", "name")
    (held,) = take(backend)
    assert (held.id, held.payload, held.key) == ("a", b"old", "fk")
    settle(backend, [held])
    backend.migrate(upgrade)
    assert upgrade.calls[2:] == ["convert"]


def test_old_producers_go_on_pushing(old, fresh, connect):
    connect(old.env).migrate(Upgrade())
    for store in old, fresh:
        format1.check(store)
        format1.push(store, "b")
        with engine_of(store.server.url) as engine, engine.begin() as application:
            format1.push(store, "c", key="other", run=application.exec_driver_sql)
        assert ids(take(connect(store.env)))[-2:] == ["b", "c"]


@pytest.mark.parametrize("step", ["check", "convert"])
def test_the_store_stays_in_format_1_if_the_cores_part_fails(old, connect, step):
    def fail(*args):
        raise ConfigError("Workers are alive.")

    backend, upgrade, before = connect(old.env), Upgrade(), schema_of(old)
    setattr(upgrade, step, fail)
    with pytest.raises(ConfigError, match="Workers are alive"):
        backend.migrate(upgrade)
    assert (schema_of(old) == before) is (step == "check")
    with pytest.raises(ConfigError, match=REFUSED):
        backend.survey()


@pytest.mark.parametrize("start", ["format 1", "empty"])
def test_a_migration_can_be_killed_after_any_change(store, fresh, connect, monkeypatch, start):
    """Each run is killed just after the first change that no earlier run was killed after."""
    kills, last_statement = set(), [""]

    def die_once(place):
        if place not in kills:
            kills.add(place)
            raise Killed  # The backend drops the connection, as the system would.

    def raw(session, sql, run=Session.raw):
        rows = run(session, sql)
        if sql.startswith(("CREATE", "ALTER")):
            last_statement[0] = sql
            die_once(sql)
        return rows

    def count(session, statement, params, run=Session.count):
        last_statement[0] = statement.sql
        return run(session, statement, params)

    def commit(session, run=Session.commit):
        was_open = session.in_transaction
        run(session)
        if was_open:
            die_once(("COMMIT", last_statement[0]))

    if start == "format 1":
        format1.create(store)
    url = store.env["DATABASE_URL"] + ("?ssl_disabled=true" if store.kind == "mysql" else "")
    backend, pushed = connect(store.env, DATABASE_URL=url), []
    with monkeypatch.context() as patch:
        for method in raw, count, commit:
            patch.setattr(Session, method.__name__, method)
        for id in numbered(100):
            with suppress(Killed):
                backend.migrate(Upgrade())
                break
            if start == "format 1":
                format1.check(store)
                format1.push(store, id)
                pushed.append(id)
    assert 10 < len(kills) < 100
    assert schema_of(store) == schema_of(fresh)
    assert ids(take(backend)) == pushed
    assert backend.read_results(["converted"])


def test_several_can_migrate_at_once(old, fresh, connect):
    backends = [connect(old.env) for _ in range(4)]
    together([lambda each=each: each.migrate(Upgrade()) for each in backends])
    assert schema_of(old) == schema_of(fresh)


@pytest.mark.stores("postgres", "mariadb")
def test_a_long_transaction_is_reported_and_not_waited_for(old, connect, monkeypatch):
    monkeypatch.setattr("queuekit_sql.schema.ddl._LOCK_SECONDS", 1)
    backend = connect(old.env, DATABASE_TIMEOUT="2")
    with engine_of(old.server.url) as engine, engine.begin() as application:
        format1.push(old, "b", run=application.exec_driver_sql)
        with pytest.raises(ConnectionFailed, match=r"stays locked.*long transaction"):
            backend.migrate(Upgrade())
        format1.push(old, "c")
    backend.migrate(Upgrade())
    assert ids(take(backend)) == ["a", "b", "c"]


@pytest.mark.stores("postgres", "mariadb", "mysql57", "mysql84")
def test_missing_rights_are_named_before_any_change(old, connect):
    run, user = old.server.execute, old.prefix + ("@localhost" if old.kind == "mysql" else "")
    run(f"CREATE USER {user}")
    for name in TABLES[:4]:
        run(f"GRANT SELECT, INSERT, UPDATE, DELETE ON {table(old, name)} TO {user}")
    if old.kind == "postgres":
        run(f"GRANT USAGE ON SCHEMA {old.prefix} TO {user}")
        grants = {
            "CREATE on the schema": f"GRANT CREATE ON SCHEMA {old.prefix} TO {user}",
            "ownership of .*holders": f"ALTER TABLE {table(old, 'holders')} OWNER TO {user}",
            "ownership of .*jobs": f"ALTER TABLE {table(old, 'jobs')} OWNER TO {user}",
        }
    else:
        rights = "CREATE", "INDEX", "ALTER", "SELECT", "INSERT", "UPDATE", "DELETE"
        grants = {f"{right} on": f"GRANT {right} ON app.* TO {user}" for right in rights}
    env = old.env | {"DATABASE_URL": str(make_url(old.server.url).set(username=old.prefix))}
    before = schema_of(old)
    for missing, grant in grants.items():
        with pytest.raises(ConfigError, match=f"lacks .*{missing}.*Nothing has been changed"):
            connect(env).migrate(Upgrade())
        assert schema_of(old) == before
        run(grant)
    connect(env).migrate(Upgrade())
    assert ids(take(connect(env))) == ["a"]
