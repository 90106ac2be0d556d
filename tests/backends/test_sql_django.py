"""The backend connects to Django's default database as Django does."""

import ssl
import sys
from contextlib import closing
from types import ModuleType

import psycopg
import pytest
from sqlalchemy import make_url

from queuekit import configure
from queuekit.contracts import ConnectionSettings
from queuekit.errors import ConfigError, ConnectionFailed
from queuekit.settings import connections, django_database
from queuekit.settings.django_database import url_of
from queuekit.testing.conformance.steps import hold, settle
from queuekit_sql import urls
from tests.servers import MySQL
from tests.servers.certificates import Certificates
from tests.servers.ports import HOST

POSTGRES, MYSQL = "django.db.backends.postgresql", "django.db.backends.mysql"


def env_of(engine, options=None, **settings):
    url = url_of({"ENGINE": engine, "NAME": "app", "OPTIONS": options or {}, **settings})
    return {"QUEUE_CONNECTION": "database", "DATABASE_URL": url}


def translated(engine, options=None, **settings):
    return urls.completed(urls.read(ConnectionSettings(env_of(engine, options, **settings))))


def ask(backend, sql):
    return backend._database.run(lambda session: session.raw(sql))[0]


@pytest.fixture
def mysqlclient(monkeypatch):
    """Makes mysqlclient seem to be Django's driver. queuekit itself never calls it."""
    monkeypatch.setitem(sys.modules, "MySQLdb", ModuleType("MySQLdb"))


@pytest.fixture(scope="module")
def tls_server(tmp_path_factory):
    """Like those that MySQL makes for itself, its certificate does not name its host."""
    files = Certificates(tmp_path_factory.mktemp("tls"))
    files.issue("generated.invalid")
    options = {"ssl-ca": files.authority, "ssl-cert": files.certificate, "ssl-key": files.key}
    with MySQL(options=options) as server:
        server.files, server.socket = files, server.execute("SELECT @@socket, @@datadir")[0]
        server.socket = server.socket[1] + server.socket[0]
        server.execute("CREATE USER shop@localhost IDENTIFIED BY 'pä#ß€' REQUIRE X509")
        server.execute("GRANT ALL ON app.* TO shop@localhost")
        yield server


@pytest.mark.parametrize(
    "options",
    [
        {"ssl_mode": "VERIFY_CA", "ssl": {"ca": "{ca}"}},
        {"ssl": {"ca": "{ca}"}, "charset": "utf8", "isolation_level": "repeatable read"},
        {"ssl_mode": "REQUIRED"},
        {},
    ],
)
def test_mysql_with_the_server_s_own_certificate(tls_server, mysqlclient, connect, options):
    options = options | ({"ssl": {"ca": tls_server.files.authority}} if "ssl" in options else {})
    backend = connect(env_of(MYSQL, options, USER="root", HOST=HOST, PORT=tls_server.port))
    assert ask(backend, "SHOW SESSION STATUS LIKE 'Ssl_version'")[1].startswith("TLS")


def test_mysql_verifies_what_django_verifies(tls_server, mysqlclient, connect, tmp_path):
    other = Certificates(tmp_path)
    other.issue()
    for mode, authority, error, cause in [
        ("VERIFY_IDENTITY", tls_server.files.authority, ConnectionFailed, "mismatch"),
        ("VERIFY_CA", other.authority, ConnectionFailed, "CERTIFICATE_VERIFY_FAILED"),
        ("VERIFY_CA", tmp_path / "absent.pem", ConfigError, "absent.pem.*No such file"),
    ]:
        options = {"ssl_mode": mode, "ssl": {"ca": authority}}
        with pytest.raises(error, match=cause):
            connect(env_of(MYSQL, options, USER="root", HOST=HOST, PORT=tls_server.port)).counts()


@pytest.mark.stores("mysql84")
def test_the_certificates_that_mysql_makes(store, mysqlclient, connect):
    options = {"ssl_mode": "VERIFY_CA", "ssl": {"ca": store.server.folder / "data/ca.pem"}}
    backend = connect(
        store.env | env_of(MYSQL, options, USER="root", HOST=HOST, PORT=store.server.port)
    )
    settle(backend, [hold(backend, "a")])


def test_an_option_file_gives_the_address_login_and_tls(tls_server, mysqlclient, connect, tmp_path):
    files = tls_server.files
    (tmp_path / "conf.d").mkdir()
    (tmp_path / "conf.d/tls.cnf").write_text(
        f"[client]\nssl-mode=VERIFY_CA\nssl_ca={files.authority}\n"
        f"ssl-cert={files.certificate}\nssl-key={files.key}\n[mysqld]\nuser=mysql\n"
    )
    (tmp_path / "my.cnf").write_text(
        f"[client]\n!includedir {tmp_path}/conf.d\n  host = {HOST}  # not the socket\n"
        f"port = 1\nsocket = {tmp_path}/absent.sock\ndatabase = app\nuser = shop\n"
        'password = "pä#ß€"\ndefault-character-set = latin1\nno-beep\n',
        "utf-8",
    )
    options = {"read_default_file": tmp_path / "my.cnf", "init_command": "SET @a = 1; SET @b = 2"}
    backend = connect(env_of(MYSQL, options, NAME="", PORT=tls_server.port))
    assert ask(backend, "SELECT CURRENT_USER(), @a + @b") == ("shop@localhost", 3)
    assert backend.address == f"mysql://shop@{HOST}:{tls_server.port}/app"
    settle(backend, [hold(backend, "a")])


def test_mysql_s_socket(tls_server, mysqlclient, connect, monkeypatch):
    monkeypatch.setenv("MYSQL_UNIX_PORT", "/absent.sock")
    for settings in (
        {"HOST": tls_server.socket},
        {"HOST": "localhost", "options": {"unix_socket": tls_server.socket}},
    ):
        backend = connect(env_of(MYSQL, USER="root", PORT=tls_server.port, **settings))
        own = "SELECT host FROM information_schema.processlist WHERE id = CONNECTION_ID()"
        assert ask(backend, own) == ("localhost",)  # over TCP, it has a port
    assert translated(MYSQL, HOST="localhost").query["unix_socket"] == "/absent.sock"
    assert "unix_socket" not in translated(MYSQL, {"unix_socket": "/s"}, HOST="db").query


@pytest.mark.stores("postgres")
def test_postgres_with_a_role_a_service_and_options(store, connect, tmp_path, monkeypatch):
    run, owner, login = store.server.execute, f"Owner {store.prefix}", store.prefix
    run(f'CREATE ROLE "{owner}"; CREATE USER {login} NOINHERIT IN ROLE "{owner}"')
    run(f'CREATE SCHEMA {store.prefix} AUTHORIZATION "{owner}"')
    services = tmp_path / "pg_service.conf"
    services.write_text(f"[shop]\nhost={HOST}\nport={store.server.port}\ndbname=postgres\n")
    monkeypatch.setenv("PGSERVICEFILE", str(services))
    options = {
        "service": "shop",
        "user": "overridden",
        "assume_role": owner,
        "options": "-c search_path=shop,public -c lock_timeout=7s",
        "target_session_attrs": "read-write",
        "pool": {"min_size": 2},
        "isolation_level": psycopg.IsolationLevel.SERIALIZABLE,
        "cursor_factory": psycopg.ClientCursor,
        "server_side_binding": True,
    }
    first = connect(store.env | env_of(POSTGRES, options, NAME="", USER=login))
    for backend in (first, connect(store.env | first.export_settings())):
        with closing(backend.watch()):
            settle(backend, [hold(backend, "a")])
        session = "SELECT current_user, session_user, current_setting('lock_timeout')"
        assert ask(backend, session) == (owner, login, "7s")


@pytest.mark.parametrize(
    ("engine", "settings", "url"),
    [
        (
            POSTGRES,
            {"HOST": "a,b", "PORT": 7, "options": {"target_session_attrs": "primary"}},
            "postgresql+psycopg://:@/app?host=a,b&port=7,7&target_session_attrs=primary",
        ),
        (
            POSTGRES,
            {"HOST": "/cloudsql/p:r:i", "options": {"passfile": ".pgpass", "sslmode": None}},
            "postgresql+psycopg://:@/app?host=/cloudsql/p:r:i&passfile=.pgpass",
        ),
        (POSTGRES, {"HOST": "::1", "PASSWORD": 123}, "postgresql+psycopg://:123@[::1]/app"),
        (
            MYSQL,
            {"HOST": "db", "options": {"ssl": {"ssl-mode": "required", "ca": None}}},
            "mysql+pymysql://:@db/app?sslmode=require",
        ),
        (MYSQL, {"USER": "a", "options": {"user": "b"}, "HOST": "db"}, "mysql+pymysql://b:@db/app"),
        (
            "mysql.connector.django",
            {"HOST": "db", "options": {"ssl_ca": "c", "ssl_verify_cert": True, "use_pure": True}},
            "mysql+pymysql://:@db/app?ssl_ca=c&sslmode=verify-ca",
        ),
    ],
)
def test_settings_are_translated(engine, settings, url):
    assert translated(engine, **settings) == make_url(url)


@pytest.mark.parametrize(
    ("given", "query"),
    [
        ("postgres://u:p@db/app", {"assume_role": "owner", "sslmode": "require"}),
        ("psql://u:p@db/app?sslmode=verify-ca", {"assume_role": "owner", "sslmode": "verify-ca"}),
        ("postgres://queue:p@db/app", {}),
        ("postgres://u:p@db/jobs", {}),
    ],
)
def test_options_also_apply_to_a_database_url_for_the_same_login(monkeypatch, given, query):
    options = {"assume_role": "owner", "sslmode": "require"}
    database = {"ENGINE": POSTGRES, "NAME": "app", "USER": "u", "HOST": "db", "OPTIONS": options}
    monkeypatch.setattr(django_database, "_default", lambda: database)
    configure(database_url=given)
    try:
        own = connections.configuration()
        for values in own.export(), own.connection().backend.export_settings():
            assert query.items() <= (seen := urls.read(ConnectionSettings(values)).query).items()
            assert seen.keys() & options.keys() == query.keys()
    finally:
        connections.reset()


def beside_django(monkeypatch, given, engine, options, **settings):
    """The query that queuekit connects with, when both `DATABASE_URL` and Django's are set."""
    database = {"ENGINE": engine, "NAME": "app", "USER": "u", "HOST": "db", "OPTIONS": options}
    monkeypatch.setattr(django_database, "_default", lambda: database | settings)
    env = {"DATABASE_URL": django_database.with_options(given)}
    return urls.read(ConnectionSettings(env)).query


@pytest.mark.parametrize(
    ("options", "mode"),
    [
        ({"ssl": {"ca": "c"}, "ssl_mode": "VERIFY_CA"}, "verify-ca"),
        ({"ssl": {"ca": "c", "check_hostname": False}}, "verify-ca"),
        ({"ssl_ca": "c", "ssl_verify_cert": True}, "verify-ca"),
        ({"ssl": {"ca": "c"}}, "verify-full"),
        ({"ssl": {"ssl": {"ca": "c"}}}, "verify-full"),
        ({"ssl": {"any_non_empty_dict": True}}, "require"),
        ({"ssl": {"fake_flag_to_enable_tls": True}}, "require"),
        ({"ssl": {"verify_mode": False}}, "require"),
        ({"get_warnings": True, "consume_results": True, "conn_attrs": {"a": "b"}}, None),
        ({"local_infile_dir": "/data", "named_pipe": False}, None),
    ],
)
def test_mysql_has_the_same_tls_with_and_without_a_database_url(monkeypatch, options, mode):
    monkeypatch.setitem(sys.modules, "MySQLdb", ModuleType("pymysql"))
    alone = translated(MYSQL, options, HOST="db").query
    assert alone.get("sslmode") == mode
    assert beside_django(monkeypatch, "mysql://u:p@db/app", MYSQL, options) == alone


@pytest.mark.parametrize(
    ("given", "options", "settings"),
    [
        ("postgres://u:p@db/app", {"use_iam_auth": True}, {}),
        ("postgres://u:p@DB/app", {}, {}),
        ("postgres://u:p@db/app", {}, {"PORT": 5432}),
        ("postgres://u:p@db:5432/app?sslmode=disable", {}, {}),
    ],
)
def test_a_database_url_keeps_django_s_tls(monkeypatch, given, options, settings):
    tls = {"sslmode": "verify-full", "sslrootcert": "ca.pem"}
    assert beside_django(monkeypatch, given, POSTGRES, tls | options, **settings) == tls


def test_a_database_url_must_replace_tls_that_cannot_be_carried(monkeypatch):
    options = {"ssl": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)}
    with pytest.raises(ConfigError, match=r"^DATABASE_URL.*SSLContext.*Add sslmode"):
        beside_django(monkeypatch, "mysql://u:p@db/app", MYSQL, options)
    query = beside_django(monkeypatch, "mysql://u:p@db/app?sslmode=verify-ca", MYSQL, options)
    assert query == {"sslmode": "verify-ca"}


def test_an_odd_name_survives_the_way_to_a_worker(connect):
    exported = connect(env_of(POSTGRES, NAME="a b/%41?@", HOST="db")).export_settings()
    assert urls.read(ConnectionSettings(exported)).database == "a b/%41?@"


@pytest.mark.parametrize(
    ("engine", "options", "named"),
    [
        (MYSQL, {"ssl": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)}, "SSLContext"),
        (POSTGRES, {"use_iam_auth": True}, "use_iam_auth"),
    ],
)
def test_an_option_that_cannot_be_carried_is_refused(connect, engine, options, named):
    with pytest.raises(ConfigError, match=f"^Django's default.*{named}.*DATABASE_URL") as caught:
        connect(env_of(engine, options, HOST="db", PASSWORD="hunter2"))
    assert "hunter2" not in str(caught.value)


def test_a_wrapped_engine_is_known_by_its_class(monkeypatch):
    class DatabaseWrapper:
        vendor = "postgresql"

        def __init__(self, settings):
            self.settings_dict = settings

    module = ModuleType("shop.backend.base")
    module.DatabaseWrapper = DatabaseWrapper
    monkeypatch.setitem(sys.modules, module.__name__, module)
    assert translated("shop.backend", HOST="db").drivername == "postgresql+psycopg"

    DatabaseWrapper.get_connection_params = lambda self: {"user": self.settings_dict["USER"]}
    assert translated("shop.backend", HOST="db").host == "db"

    DatabaseWrapper.get_connection_params = lambda self: {"password": "a fresh token"}
    assert translated("shop.backend", HOST="db", PASSWORD="p").password == "p"
    with pytest.raises(ConfigError, match=r"shop\.backend.*DATABASE_URL"):
        translated("shop.backend", HOST="db")
