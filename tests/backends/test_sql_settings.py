import pytest
from sqlalchemy import create_engine, make_url, text

from queuekit import configure, dispatch_by_name
from queuekit.contracts import ConnectionSettings
from queuekit.errors import ConfigError, ConnectionFailed
from queuekit.settings import connections
from queuekit.testing.conformance.steps import hold, settle
from queuekit_sql import urls
from tests.backends.sql import engine_of

ENV = {"QUEUE_CONNECTION": "database"}
PG, MY = "postgresql+psycopg://u:p@db/app", "mysql+pymysql://u:p@db/app"
PG_AT, WRITABLE = "postgresql+psycopg://u:p@/app?", "target_session_attrs=read-write"
NEON = "sslmode=require&channel_binding=require&options=endpoint%3Dep-1"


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
        ("psql://u:p@db/app?conn_health_checks=True&atomic_requests=true", PG),
        ("timescale://u:p@db/app?currentSchema=shop&serverVersion=16&charset=utf8", PG),
        ("postgresql://u:p@db/app?connection_limit=5&pool_timeout=2&pool=5", PG),
        ("postgres://u:p@db/app?sslmode=require&supa=base-pooler.x", f"{PG}?sslmode=require"),
        ("postgres://u:p@db/app?sslmode=no-verify", f"{PG}?sslmode=require"),
        ("postgres://u:p@db/app?sslmode=verify-full&ssl=true", f"{PG}?sslmode=verify-full"),
        ("postgres://u:p@db/app?sslMode=VERIFY_CA&", f"{PG}?sslmode=verify-ca"),
        (f"postgresql://u:p@db/app?{NEON}", f"{PG}?{NEON}"),
        (
            "postgresql://u:p@db/app?sslaccept=strict&sslcert=ca.pem",
            f"{PG}?sslmode=verify-full&sslrootcert=ca.pem",
        ),
        (
            "jdbc:postgresql://db:5432/app?user=u@x&password=p&ssl=true&connectTimeout=5",
            "postgresql+psycopg://u%40x:p@db:5432/app?sslmode=verify-full",
        ),
        ("postgres://u:p@a:5432,b:5433/app", f"{PG_AT}host=a,b&port=5432,5433&{WRITABLE}"),
        ("postgres://u:p@a,[::1]:7/app", f"{PG_AT}host=a,::1&port=,7&{WRITABLE}"),
        ("postgres://u:p@/app?host=a:1&host=b:2", f"{PG_AT}host=a,b&port=1,2&{WRITABLE}"),
        (
            "jdbc:postgresql://a,b/app?user=u&password=p&targetServerType=master",
            f"{PG_AT}host=a,b&target_session_attrs=primary",
        ),
        ("postgres://u:p@[::1]:7/app", "postgresql+psycopg://u:p@[::1]:7/app"),
        ("postgres://u:p@localhost/app?host=/cloudsql/p:r:i", f"{PG_AT}host=/cloudsql/p:r:i"),
        ("postgres://u:p@%2Fcloudsql%2Fp%3Ar%3Ai/app", f"{PG_AT}host=/cloudsql/p:r:i"),
        ("postgres://u:p@//cloudsql/p:r:i/app", f"{PG_AT}host=/cloudsql/p:r:i"),
        ("postgresql+pg8000://u:p@/app?unix_sock=/s/.s.PGSQL.7", f"{PG_AT}host=/s&port=7"),
        ("mysql-connector://u:p@db/app?reconnect=true&charset=latin1", MY),
        ("mysqlgis://u:p@db/app?ssl-mode=REQUIRED", f"{MY}?sslmode=require"),
        ("mysql://u:p@db/app?ssl=true", f"{MY}?sslmode=require"),
        ("mysql://u:p@db/app?ssl_disabled=true", f"{MY}?sslmode=disable"),
        ("mysql://u:p@db/app?ssl_disabled=false", MY),
        ("mysql://u:p@db/app?sslaccept=strict", f"{MY}?sslmode=verify-full"),
        ('mysql://u:p@db/app?ssl={{"rejectUnauthorized":true}}', f"{MY}?sslmode=verify-full"),
        ('mysql://u:p@db/app?ssl={{"require":true}}&dateStrings=true', f"{MY}?sslmode=require"),
        ("mysql://u:p@db/app?tls=skip-verify&parseTime=true", f"{MY}?sslmode=require"),
        ("mysql://u:p@db/app?ssl_ca=c", f"{MY}?ssl_ca=c&sslmode=verify-full"),
        ("mysql://u:p@db/app?ssl-ca=c", f"{MY}?ssl_ca=c&sslmode=verify-ca"),
        ("mysql://u:p@db/app?ssl_ca=c&ssl_check_hostname=0", f"{MY}?ssl_ca=c&sslmode=verify-ca"),
        (
            "jdbc:mysql://db/app?user=u&password=p&useSSL=true&verifyServerCertificate=true"
            "&serverTimezone=UTC&allowPublicKeyRetrieval=true&rewriteBatchedStatements=true",
            f"{MY}?sslmode=verify-ca",
        ),
        ("mysql://u:p@db/app?socket=/cloudsql/p:r:i", f"{MY}?unix_socket=/cloudsql/p:r:i"),
        ("mysql://u:p@%2Fmy.sock/app", "mysql+pymysql://u:p@/app?unix_socket=/my.sock"),
        ("spatialite:///jobs.db", "sqlite+pysqlite:///{root}/jobs.db"),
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
    backend = connect(env)
    assert "u:" not in backend.address
    assert (
        urls.read(ConnectionSettings(backend.export_settings())).query.items() >= url.query.items()
    )
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("key", "value", "rule"),
    [
        ("DATABASE_URL", "u:hunter2@db/app", "must look like"),
        ("DATABASE_URL", "host=db password=hunter2", "must look like"),
        ("DATABASE_URL", "host=db password = 'a hunter2'", "must look like"),
        ("DATABASE_URL", "Server=db;Uid=u;Pwd=hunter2;", "must look like"),
        ("DATABASE_URL", "postgres://u:hunter2", "port"),
        ("DATABASE_URL", 'mysql://db/app?ssl={"verifyPeer":true}', "verifyPeer.*cannot use"),
        ("DATABASE_URL", "postgres://u:hunter2@db:port/app", "must look like"),
        ("DATABASE_URL", "postgres://u:x@hunter2@db/app", "percent-encoded"),
        ("DATABASE_URL", "postgres://u:hunter2@db:99999/app", "port"),
        ("DATABASE_URL", "postgres://u:x@y?hunter2@db/app", "percent-encoded"),
        ("DATABASE_URL", "postgres://u:hunter2@db/app?krb5_cache=/c", "cannot use"),
        ("DATABASE_URL", 'mysql://db/app?read_timeout=0&ssl={"password":"hunter2"}', "more than 0"),
        ("DATABASE_URL", "oracle://u:hunter2@db/app", "must be a PostgreSQL"),
        ("DATABASE_URL", "mysql://u:hunter2@db", "name of a database"),
        ("DATABASE_URL", "mysql://u:hunter2@db/app?read_timeout=soon", "option"),
        ("DATABASE_URL", "postgres://u:hunter2@a,b/app?port=1,2,3", "one for each host"),
        ("DATABASE_URL", "mysql://u:hunter2@a:1,b:2/app", "several hosts"),
        ("DATABASE_URL", "postgres://u@db/app?sslidentity=hunter2", "'sslidentity'.*cannot use"),
        ("DATABASE_URL", "postgres://u@db/app?sslmod=require", "Did you mean sslmode"),
        ("DATABASE_URL", "postgres://u@db/app?sslfactory=my.Pinning", "no TLS mode"),
        ("DATABASE_URL", "mysql://u:hunter2@db/app?ssl-mode=sure", "no TLS mode"),
        ("DATABASE_URL", "mysql://u:hunter2@db/app?ssl={ca", "not valid JSON"),
        ("DATABASE_URL", "mysql://db/app?trustCertificateKeyStoreUrl=hunter2", "cannot use"),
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


@pytest.mark.stores("postgres")
def test_a_list_of_hosts_leads_to_the_one_that_answers(store, connect):
    with store.proxy() as dead:
        dead.refuse()
        first = f"@127.0.0.1:{make_url(dead.url).port},"
        backend = connect(store.env, DATABASE_URL=store.server.url.replace("@", first))
        settle(backend, [hold(backend, "a")])


@pytest.mark.stores("mariadb")
def test_required_tls_is_not_waived_for_a_server_that_has_none(store, connect):
    with pytest.raises(ConnectionFailed, match="SSL is required"):
        connect(store.env, DATABASE_URL=f"{store.server.url}?ssl-mode=REQUIRED").counts()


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


@pytest.mark.stores("postgres", "mariadb")
@pytest.mark.parametrize("option", ["sslmode=verify-full", "user=stranger"])
def test_no_data_commits_while_the_queue_s_own_login_is_refused(store, option):
    url = store.env["DATABASE_URL"]
    table = f"{store.env['QUEUE_PREFIX']}_orders"
    configure(**store.env | {"DATABASE_URL": f"{url}?{option}"})
    try:
        with engine_of(url) as engine:
            with engine.begin() as connection:
                connection.execute(text(f"CREATE TABLE {table} (id INTEGER)"))
            with (
                pytest.raises(ConfigError, match="login and the TLS"),
                engine.begin() as connection,
            ):
                connection.execute(text(f"INSERT INTO {table} VALUES (1)"))
                dispatch_by_name("a")
            with engine.connect() as connection:
                assert connection.scalar(text(f"SELECT count(*) FROM {table}")) == 0
    finally:
        connections.reset()


@pytest.mark.stores("sqlite", "postgres", "mariadb")
def test_the_longest_and_oddest_prefix_works(store, connect):
    backend = connect(store.env, QUEUE_PREFIX=f"My-{store.prefix}".ljust(40, "X"))
    backend.watch().close()
    settle(backend, [hold(backend, "a")])
