"""Each request here is made in this process, and reaches no socket."""

import re

import pytest
from fastapi import FastAPI
from starlette.applications import Starlette
from starlette.responses import RedirectResponse
from starlette.routing import Mount
from starlette.testclient import TestClient

from queuekit import ConfigError
from queuekit.dashboard import app, create_app, guard

from .conftest import SAME_ORIGIN, Visitor

pytestmark = [pytest.mark.stores("sqlite"), pytest.mark.usefixtures("settings")]

PASSWORD = "correct hörse: battery"
PAUSE = "/do/pause?queue=default"


def test_without_a_password_only_local_names_are_answered():
    client = TestClient(app.build(guard.local_only, None, False))
    for host in ("localhost:8787", "LOCALHOST", "127.0.0.1:8787", "[::1]:8787"):
        assert client.get("/", headers={"Host": host}).status_code == 200
    for host in ("shop.example", "localhost.example:8787", "127.0.0.1.example", ""):
        assert client.get("/", headers={"Host": host}).status_code == 403
    proxied = client.get("/", headers={"Host": "localhost", "X-Forwarded-For": "192.0.2.1"})
    assert proxied.status_code == 403 and guard.PASSWORD in proxied.text


def test_mounting_needs_a_password_or_a_callback():
    with pytest.raises(ConfigError, match=rf"authorize=.*{guard.PASSWORD}"):
        create_app()


def test_a_short_password_is_refused_and_not_shown(monkeypatch):
    monkeypatch.setenv(guard.PASSWORD, "hunter2")
    with pytest.raises(ConfigError, match="at least 12") as raised:
        create_app()
    assert "hunter2" not in str(raised.value)


def test_a_password_guards_every_path(monkeypatch):
    monkeypatch.setenv(guard.PASSWORD, PASSWORD)
    client = TestClient(create_app(), headers=SAME_ORIGIN)
    for path in ("/", "/jobs", "/static/dashboard.css", "/nothing"):
        assert client.get(path).headers["WWW-Authenticate"].startswith("Basic")
    assert client.post(PAUSE).status_code == 401
    for wrong in ("", PASSWORD[:-1], PASSWORD + "x"):
        assert client.get("/", auth=("admin", wrong)).status_code == 401
    assert client.get("/", headers={"Authorization": "Basic a"}).status_code == 401
    assert client.get("/", auth=("anyone", PASSWORD)).status_code == 200


@pytest.mark.parametrize("is_async", [False, True])
def test_a_callback_admits_only_by_true(is_async):
    verdicts = {"staff": True, "no": False, "text": "denied", "guest": RedirectResponse("/login")}

    def authorize(request):
        return verdicts.get(request.headers["Role"])

    async def later(request):
        return authorize(request)

    client = TestClient(create_app(authorize=later if is_async else authorize))
    statuses = [
        client.get("/", headers={"Role": role}, follow_redirects=False).status_code
        for role in (*verdicts, "unknown")
    ]
    assert statuses == [200, 403, 403, 307, 403]
    assert client.post(PAUSE, headers={"Role": "guest"}, follow_redirects=False).status_code == 303


def test_a_write_must_come_from_the_same_origin(web):
    client = TestClient(web.client.app)
    for headers in (
        {},
        {"Origin": "null"},
        {"Origin": "http://other.example"},
        {"Origin": "http://testserver:81"},
        {"Sec-Fetch-Site": "same-site", **SAME_ORIGIN},
    ):
        assert client.post(PAUSE, headers=headers).status_code == 403
    assert not web.backend.survey().paused
    assert client.post(PAUSE, headers={"Sec-Fetch-Site": "same-origin"}).status_code == 200
    assert web.backend.survey().paused


def test_a_write_leads_back_only_to_the_dashboard(web):
    for back in ("//other.example", "http://other.example", "/\\other.example", "/../admin"):
        parameters = {"queue": "default", "back": back}
        response = web.client.post("/do/pause", params=parameters, follow_redirects=False)
        assert response.headers["Location"] == "/?done=pause&of=the+queue+default&n=1"


def test_read_only_has_no_buttons_and_refuses_writes():
    web = Visitor(create_app(authorize=lambda request: True, read_only=True))
    web.push()
    (id,) = web.fail()
    for path in ("/queues", "/jobs", "/jobs?state=failed", "/failures", f"/jobs/{id}"):
        assert not re.search("/do/|/confirm/", web.get(path).html)
    assert web.client.post(f"/do/forget?id={id}").status_code == 403
    web.get(f"/confirm/forget?id={id}", 403)
    assert web.counts() == (1, 0, 0, 1)


def test_every_response_forbids_inline_code_and_framing(web):
    for path in ("/", "/nothing", "/static/dashboard.js"):
        policy = web.client.get(path).headers["Content-Security-Policy"]
        assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy
        assert "unsafe" not in policy
    assert web.client.get("/").headers["Cache-Control"] == "no-store"


@pytest.mark.parametrize("framework", ["starlette", "fastapi"])
def test_it_works_at_any_path_of_an_application(framework):
    dashboard = create_app(authorize=lambda request: True)
    if framework == "fastapi":
        outer = FastAPI()
        outer.mount("/admin/jobs", dashboard)
    else:
        outer = Starlette(routes=[Mount("/admin", routes=[Mount("/jobs", dashboard)])])
    web = Visitor(outer)
    web.fail()

    for link in set(re.findall(r'(?:href|src|action)="([^"#]+)"', web.get("/admin/jobs").html)):
        assert link.startswith("/admin/jobs/")
        web.get(link.replace("&amp;", "&"))
    page = web.press(web.get("/admin/jobs/jobs", state="failed"), "Retry")
    assert "Retried shop.send" in page.text and "No failed jobs" in page.text
