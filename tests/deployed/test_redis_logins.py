import pytest

from queuekit.errors import ConnectionFailed
from queuekit.testing.conformance.steps import hold
from tests.servers import Redis

ALONE, OF_USER = "a:b@c/d%41+e", "p@ss/w:rd#?%2F+&=é"


@pytest.fixture(scope="module")
def server():
    with Redis(password=ALONE, users={"shop@eu": f"on >{OF_USER} ~* &* +@all"}) as server:
        yield server


def logins(server):
    host = {"REDIS_HOST": "127.0.0.1", "REDIS_PORT": str(server.port)}
    user = {"REDIS_USERNAME": "shop@eu", "REDIS_PASSWORD": OF_USER}
    return {
        "user in the URL": {"REDIS_URL": server.url_for("shop@eu", OF_USER)},
        "user beside the URL": {"REDIS_URL": server.url_for("", None), **user},
        "user beside the host": host | user,
        "password in the URL": {"REDIS_URL": server.url_for("", ALONE)},
        "password beside the host": host | {"REDIS_PASSWORD": ALONE},
    }


def test_each_way_to_log_in_is_that_user(server, connect):
    for number, (way, login) in enumerate(logins(server).items()):
        backend = connect({"QUEUE_CONNECTION": "redis"} | login)
        hold(backend, f"j{number}")
        clients = server.execute("CLIENT", "LIST").splitlines()
        newest = [line for line in clients if "cmd=eval" in line][-1]
        assert f"user={'shop@eu' if way.startswith('user') else 'default'} " in f"{newest} ", way


def test_a_wrong_password_is_refused_and_not_shown(server, connect):
    with pytest.raises(ConnectionFailed, match="user name and password") as caught:
        connect(server.env, REDIS_URL=server.url_for("shop@eu", ALONE)).counts()
    assert "c/d" not in str(caught.value) and "c%2Fd" not in str(caught.value)


def test_a_worker_logs_in_and_shows_no_password(server, make_app):
    app = make_app(server.env | logins(server)["user in the URL"] | {"QUEUE_PREFIX": "worker"})
    app.send("quick")
    output = app.drain().output
    assert len(app.records(event="end")) == 1
    assert "w:rd" not in output and "w%3Ard" not in output
