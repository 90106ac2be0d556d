import html
import json
import re

import pytest
from starlette.testclient import TestClient

from queuekit.contracts import Attempts, Envelope
from queuekit.contracts.batching import batches
from queuekit.dashboard import changes, create_app, grouping, job_pages, questions
from queuekit.ids import new_id
from queuekit.settings.connections import configuration
from tests.application.conftest import folder  # noqa: F401
from tests.cli.conftest import cli, counted  # noqa: F401
from tests.support import wait_until

SAME_ORIGIN = {"Origin": "http://testserver"}


class Page:
    def __init__(self, response) -> None:
        self.status, self.html = response.status_code, response.text
        self.text = " ".join(html.unescape(re.sub("<[^>]*>", " ", self.html)).split())
        self.jobs = re.findall(r'data-job="(\w+)"', self.html)

    def target(self, label: str) -> str | None:
        """Of the first link or button with that label."""
        pattern = rf'(?:href|action)="([^"]*)"[^>]*>(?:<button[^>]*>)?{re.escape(label)}<'
        return html.unescape(found[1]) if (found := re.search(pattern, self.html)) else None

    @property
    def form(self) -> dict[str, str]:
        return dict(re.findall(r'name="(ids)" value="([^"]*)"', self.html))


class Visitor:
    """Always asks for fresh readings."""

    def __init__(self, app) -> None:
        self.client = TestClient(app, headers={"Cache-Control": "no-cache", **SAME_ORIGIN})

    @property
    def backend(self):
        return configuration().connection().backend

    def get(self, path: str, status: int = 200, **parameters) -> Page:
        page = Page(self.client.get(path, params=parameters or None))
        assert page.status == status, page.text
        return page

    def press(self, page: Page, label: str) -> Page:
        target = page.target(label)
        assert target, f"no {label!r} in: {page.text}"
        if "/do/" not in target:
            return self.get(target)
        page = Page(self.client.post(target, data=page.form))
        if "so far" in page.text:
            wait_until(lambda: self.get("/queues").target("Dismiss"), 60, "the change to end")
            page = self.get("/queues")
        return page

    def confirm(self, page: Page, label: str) -> Page:
        """Press a button, and answer its question with yes."""
        return self.press(self.press(page, label), f"Yes, {label.split()[0].lower()}")

    def push(self, count=1, queue="default", name="shop.send", arguments=None, **fields):
        payloads = (json.dumps(arguments or {"n": n}).encode() for n in range(count))
        jobs = [Envelope(new_id(), queue, name, payload, **fields) for payload in payloads]
        for batch in batches(jobs):
            self.backend.push(batch)
        return [job.id for job in jobs]

    def fail(self, count=1, at=1e9, error="ValueError: no", notes="", **fields):
        return self.push(count, failed=True, at=at, attempts=Attempts(3, 0, error, notes), **fields)

    def counts(self, queue="default") -> tuple[int, ...]:
        found = self.backend.counts().get(queue)
        return (found.ready, found.delayed, found.running, found.failed) if found else (0,) * 4


@pytest.fixture
def settings(store, folder, monkeypatch):  # noqa: F811
    for key, value in store.env.items():
        monkeypatch.setenv(key, value)


@pytest.fixture(scope="session")
def browser():
    from .browser import chromium  # The short suite runs without Selenium.

    with chromium() as browser:
        yield browser


@pytest.fixture
def web(settings, monkeypatch) -> Visitor:
    """Its pages take the time that they need, however busy the machine is."""
    monkeypatch.setattr(job_pages, "SEARCH_SECONDS", 60)
    monkeypatch.setattr(questions, "_SECONDS_TO_COUNT", 60)
    monkeypatch.setattr(grouping, "_REQUEST_WAITS", 60)
    monkeypatch.setattr(changes, "_REQUEST_WAITS", 60)
    return Visitor(create_app(authorize=lambda request: True))
