from datetime import timedelta

import pytest
from sqlalchemy import make_url

from queuekit import ConfigError, configure
from queuekit.settings.connections import configuration

ENV = "QUEUE_CONNECTION=redis\nREDIS_PASSWORD=sécret\nQUEUE_MAX_ATTEMPTS=5\n"


def read():
    connection = configuration().connection()
    return connection.kind, connection.settings.own("REDIS_PASSWORD"), connection.max_attempts


def test_code_wins_over_the_environment_and_that_over_the_file(root, monkeypatch):
    (root / ".env").write_text(ENV)
    monkeypatch.setenv("REDIS_PASSWORD", "shell")
    monkeypatch.setenv("QUEUE_MAX_ATTEMPTS", "6")
    assert read() == ("redis", "shell", 6)
    configure(max_attempts=7)
    assert read() == ("redis", "shell", 7)


def test_the_root_is_the_nearest_folder_upward_with_a_marker(root, monkeypatch):
    (root / "app/deep/.env").mkdir(parents=True)  # a virtual environment
    (root / "app/.env").write_text(ENV)
    monkeypatch.chdir(root / "app/deep")
    assert (configuration().root, read()[0]) == (root / "app", "redis")


@pytest.mark.parametrize(
    "data",
    [
        ENV.replace("\n", "\r\n").encode("utf-8-sig"),
        ENV.encode("utf-16"),
        ENV.replace("=", " = ").replace("\n", "  # note\n").encode(),
        ENV.replace("=", '="').replace("\n", '"\n').replace("QUEUE", "export QUEUE").encode(),
        ENV.lower().replace("=redis", "=Redis").encode(),
        b"# caf\xe9\nnot a setting\n" + ENV.encode(),
    ],
    ids=["windows", "powershell", "spaces", "shell", "case", "other lines"],
)
def test_a_file_as_people_save_it(root, data):
    (root / ".env").write_bytes(data)
    assert read() == ("redis", "sécret", 5)


def test_variables_as_docker_and_laravel_leave_them(monkeypatch):
    monkeypatch.setenv("QUEUE_CONNECTION", '"redis"\r')
    monkeypatch.setenv("REDIS_PASSWORD", "null")
    monkeypatch.setenv("QUEUE_MAX_ATTEMPTS", "")
    assert read() == ("redis", None, 3)


def test_a_reference_in_the_file_prefers_the_environment(root, monkeypatch):
    (root / ".env").write_text("SECRET=file\nREDIS_PASSWORD=${SECRET}\n")
    monkeypatch.setenv("SECRET", "shell")
    assert read()[1] == "shell"


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"REDIS_PASSWORD: hunter2", "REDIS_PASSWORD that is not of the form"),
        (b'REDIS_PASSWORD="hunter2', "REDIS_PASSWORD that is not of the form"),
        (b"REDIS_PASSWORD=hunter2\xe9", "as UTF-8"),
    ],
)
def test_a_setting_that_cannot_be_read_is_not_skipped(root, data, message):
    (root / ".env").write_bytes(data)
    with pytest.raises(ConfigError, match=message) as raised:
        read()
    assert "hunter2" not in str(raised.value)


def test_a_mistyped_key_is_reported(monkeypatch, caplog):
    for key in ("QUEUE_CONECTION", "QUEUE_OF_ANOTHER_PROGRAM", "QUEUE_JOBS_CONNECTION"):
        monkeypatch.setenv(key, "redis")
    read()
    assert caplog.messages == [
        "QUEUE_CONECTION is not a setting of queuekit. Did you mean QUEUE_CONNECTION?"
    ]


def test_configure_takes_python_values_and_adds_up():
    url = "postgresql://app:hunter2@db/shop"
    configure(visibility_timeout_seconds=timedelta(minutes=1), database_url=make_url(url))
    configure(QUEUE_AUTO_MIGRATE=False, imports=["a", "b"], ACME_TOKEN="t")
    connection = configuration().connection()
    assert connection.lease == 60
    assert not connection.settings.flag("QUEUE_AUTO_MIGRATE", True)
    values = [connection.settings.own(k) for k in ("DATABASE_URL", "QUEUE_IMPORTS", "ACME_TOKEN")]
    assert values == [url, "a,b", "t"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"redis_uri": "x"}, "Did you mean redis_url"),
        ({"redis": "redis://cache"}, "Give a URL as"),
        ({"max_attempts": None}, "must be a number"),
    ],
)
def test_configure_refuses_a_mistake(settings, message):
    with pytest.raises(ConfigError, match=message):
        configure(**settings)
