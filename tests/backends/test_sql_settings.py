import pytest
from sqlalchemy import create_engine, make_url

from queuekit.contracts import ConnectionSettings
from queuekit.errors import ConfigError, ConnectionFailed
from queuekit.testing.conformance.steps import hold
from queuekit_sql import urls

ENV = {"QUEUE_CONNECTION": "database"}
PG, MY = "postgresql+psycopg://u:p@db/app", "mysql+pymysql://u:p@db/app"


@pytest.mark.parametrize(
    ("typed", "used"),
    [
        ("postgres://u:p@db/app", PG),
        ("POSTGRESQL://u:p@db/app", PG),
        ("postgresql+asyncpg://u:p@db/app?prepared_statement_cache_size=0", PG),
        ("postgresql+psycopg2://u:p@db/app", PG),
        ("postgis://u:p@db/app?conn_max_age=60", PG),
        ("postgresql://u:p@db/app?schema=public&pgbouncer=true", PG),
        ("postgresql+asyncpg://u:p@db/app?ssl=true", f"{PG}?sslmode=require"),
        ("postgres://u:p@db/app?sslmode=verify-full", f"{PG}?sslmode=verify-full"),
        ("postgres://u:p%40%2F@db:6432/app", "postgresql+psycopg://u:p%40%2F@db:6432/app"),
        ("mysql://u:p@db/app", MY),
        ("mariadb+aiomysql://u:p@db/app", MY),
        ("mysql2://u:p@db/app", MY),
        ("sqlite:///jobs.db", "sqlite+pysqlite:///{root}/jobs.db"),
        ("sqlite+aiosqlite:///./data/../jobs.db", "sqlite+pysqlite:///{root}/jobs.db"),
        ("sqlite:///{root}/my jobs@2.db", "sqlite+pysqlite:///{root}/my jobs@2.db"),
        ("sqlite:///file:jobs.db?mode=rwc&uri=true", "sqlite+pysqlite:///{root}/jobs.db"),
    ],
)
def test_urls_are_read_as_applications_spell_them(connect, tmp_path, typed, used):
    env = ENV | {"DATABASE_URL": typed.format(root=tmp_path)}
    url = urls.read(ConnectionSettings(env, root=tmp_path))
    assert url == make_url(used.format(root=tmp_path.resolve()))
    assert ":p" not in connect(env).address
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("key", "value", "rule"),
    [
        ("DATABASE_URL", "u:hunter2@db/app", "must look like"),
        ("DATABASE_URL", "host=db password=hunter2", "must look like"),
        ("DATABASE_URL", "postgres://u:hunter2@db:port/app", "must look like"),
        ("DATABASE_URL", "postgres://u:x@hunter2@db/app", "percent-encoded"),
        ("DATABASE_URL", "postgres://u:hunter2@db:99999/app", "port"),
        ("DATABASE_URL", "oracle://u:hunter2@db/app", "must be a PostgreSQL"),
        ("DATABASE_URL", "mysql://u:hunter2@db", "name of a database"),
        ("DATABASE_URL", "mysql://u:hunter2@db/app?read_timeout=soon", "option"),
        ("DATABASE_URL", "sqlite://jobs.db", "three slashes"),
        ("DATABASE_URL", "sqlite://", "must name a file"),
        ("DATABASE_URL", "sqlite:///:memory:", "must name a file"),
        ("DATABASE_TIMEOUT", "soon", "number of seconds"),
        ("QUEUE_SKIP_LOCKED", "maybe", "auto, true or false"),
        ("QUEUE_AUTO_MIGRATE", "maybe", "true or false"),
        ("QUEUE_PREFIX", "my jobs", "letter"),
    ],
)
def test_a_bad_setting_is_named_with_its_rule(connect, key, value, rule):
    with pytest.raises(ConfigError, match=f"^{key}=.*{rule}") as caught:
        connect(ENV | {"DATABASE_URL": "sqlite:///jobs.db", key: value})
    assert "hunter2" not in str(caught.value)


def test_a_missing_driver_is_named_with_its_extra(connect, monkeypatch):
    monkeypatch.setattr(urls, "find_spec", lambda name: None)
    with pytest.raises(ConfigError, match=r"needs the driver pymysql.*queuekit_sql\[mysql\]"):
        connect(ENV, DATABASE_URL=MY)


def test_an_engine_must_be_one_that_workers_can_share(connect):
    with pytest.raises(ConfigError, match="takes an Engine, not str"):
        connect(ENV, {"engine": PG})
    with pytest.raises(ConfigError, match="must name a file"):
        connect(ENV, {"engine": create_engine("sqlite://")})


@pytest.mark.stores("postgres", "mariadb")
def test_an_unknown_url_option_is_named(store, connect):
    with pytest.raises(ConfigError, match="colour"):
        connect(store.env, DATABASE_URL=f"{store.server.url}?colour=red").counts()


@pytest.mark.stores("postgres", "mariadb")
def test_a_refused_login_shows_no_password(store, connect):
    url = make_url(store.server.url).set(username="nobody", password="hunter2")
    with pytest.raises(ConnectionFailed, match=r"nobody.*DATABASE_URL") as caught:
        connect(store.env, DATABASE_URL=url.render_as_string(hide_password=False)).counts()
    assert "hunter2" not in str(caught.value)


@pytest.mark.stores("sqlite", "postgres", "mariadb")
def test_the_longest_and_oddest_prefix_works(store, connect):
    backend = connect(store.env, QUEUE_PREFIX=f"My-{store.prefix}".ljust(40, "X"))
    backend.watch().close()
    assert backend.settle([hold(backend, "a")]) == set()
