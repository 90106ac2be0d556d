"""An outbox that cannot be used never fails a commit, unless it was asked for."""

import secrets

import pytest
from sqlalchemy import create_engine, text

import queuekit
from queuekit.admin import doctor
from queuekit.dispatch import outbox_writing
from queuekit.settings.connections import configuration
from queuekit_sql.backend import SqlBackend
from queuekit_sql.sharing import JoinedSession
from tests.transactions.shop import on

each_database = on("postgres-redis", "mariadb-redis", "sqlite-redis")


def commits_with_one_report(shop, caplog, engine=None):
    for id in range(3):
        shop.order(id, engine)
    assert shop.jobs() == shop.orders() == [0, 1, 2]
    (report,) = (record.message for record in caplog.records if record.name == "queuekit")
    assert "hunter2" not in report
    return report


@pytest.mark.parametrize(
    "url",
    [
        "oracle://app:hunter2@{place}",
        "app:hunter2@no URL",
        "postgresql://app:hunter2@{place}?no_such_option=1",
        "postgresql://app:hunter2@{place}?connect_timeout=soon",
        "postgresql+nodriver://nobody:hunter2@{place}",
        "postgresql://nobody:hunter2@{place}",
    ],
)
@on("postgres-redis")
def test_a_url_that_it_cannot_use(shop, caplog, url):
    own = shop.engine.url
    queuekit.configure(database_url=url.format(place=f"{own.host}:{own.port}/{own.database}"))
    commits_with_one_report(shop, caplog)
    findings = doctor.examine(configuration().connection(), None)
    (finding,) = (each for each in findings if each.topic == "outbox")
    assert finding.level != "ok" and "hunter2" not in repr(finding)


@on("sqlite-redis")
def test_a_driver_that_does_not_load(shop, caplog, monkeypatch):
    def from_settings(settings):
        raise ImportError("libpq.so.5: cannot open shared object file")

    monkeypatch.setattr(SqlBackend, "from_settings", from_settings)
    assert "ImportError: libpq.so.5" in commits_with_one_report(shop, caplog)


@each_database
def test_a_driver_that_refuses_its_statements(shop, caplog, monkeypatch):
    monkeypatch.setattr(
        JoinedSession, "_adapt", lambda self, statement, rows: ("no SQL", [()] * len(rows))
    )
    assert "syntax" in commits_with_one_report(shop, caplog)


@each_database
def test_tables_that_are_missing_are_used_once_they_are_there(shop, caplog, monkeypatch):
    monkeypatch.setattr(outbox_writing, "RETRY_SECONDS", 0)
    queuekit.configure(auto_migrate=False)
    assert "queuekit migrate" in commits_with_one_report(shop, caplog)
    configuration().outbox().backend.migrate()
    monkeypatch.setattr("queuekit.dispatch.outbox_upkeep.clear", lambda *_: None)
    shop.order(3)
    assert shop.outbox() == 1


@pytest.mark.parametrize("lacks", ["create", "insert"])
@on("postgres-redis")
def test_a_role_without_the_right(shop, caplog, lacks):
    role = f"clerk_{secrets.token_hex(4)}"
    with shop.engine.begin() as connection:
        connection.execute(text(f"CREATE ROLE {role} LOGIN; GRANT ALL ON orders TO {role}"))
    engine = create_engine(shop.engine.url.set(username=role))
    if lacks == "create":
        queuekit.configure(database_url=str(engine.url))
    assert "denies access" in commits_with_one_report(shop, caplog, engine)
    engine.dispose()


@each_database
def test_it_is_an_error_if_the_outbox_was_asked_for(shop):
    queuekit.configure(outbox=True, auto_migrate=False)
    with pytest.raises(queuekit.ConfigError, match="queuekit migrate"):
        shop.order(1)
    queuekit.configure(database_url="oracle://shop")
    with pytest.raises(queuekit.ConfigError, match="QUEUE_OUTBOX is true"):
        shop.order(1)
    assert shop.jobs() == shop.orders() == []
