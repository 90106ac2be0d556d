import pytest
from selenium.webdriver import ActionChains

from tests.support import wait_until

from .browser import chromium, emulate, start_dashboard

pytestmark = pytest.mark.stores("sqlite")


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


def shows(browser, text: str) -> None:
    def body() -> str:
        return browser.execute_script("return document.body?.innerText ?? ''")

    wait_until(lambda: text in body(), 60, lambda: f"{text!r} in {body()}")


def press(browser, label: str) -> None:
    browser.find_element("xpath", f"(//a|//button)[normalize-space(text())='{label}']").click()


def test_an_operator_sees_a_failure_arrive_and_forgets_it(browser, app):
    dashboard, url = start_dashboard(app.project)
    emulate(browser, 1280, 900)
    browser.get(url)
    shows(browser, "Nothing to show yet")

    id = app.send("broken", {"max_attempts": 1})
    app.drain()
    shows(browser, "1 in the last hour")
    column = browser.find_element("css selector", ".chart rect[data-tip^='Failed 1']")
    ActionChains(browser).move_to_element(column).perform()
    assert "Failed 1" in browser.find_element("id", "tip").text

    emulate(browser, 360, 740, "dark")
    for path in ("", "queues", "failures", "jobs?state=failed", f"jobs/{id}"):
        browser.get(url + path)
        assert browser.execute_script("return document.documentElement.scrollWidth") == 360
    press(browser, "Forget")
    shows(browser, "Forget this job?")
    press(browser, "Yes, forget")
    shows(browser, "No failed jobs")
    assert app.job(id) is None
    assert browser.get_log("browser") == []  # which would have any breach of the CSP

    browser.get(url)
    dashboard.stop()
    shows(browser, "this page is out of date")
    assert "Traceback" not in dashboard.output


def test_a_password_admits_a_browser_to_live_pages_and_changes(browser, app):
    password = "a-long-enough-password"
    dashboard, url = start_dashboard(app.project, env={"QUEUE_DASHBOARD_PASSWORD": password})
    browser.get(url.replace("://", f"://operator:{password}@") + "queues")
    shows(browser, "default")
    app.send("broken", {"queue": "arrivals"})
    shows(browser, "arrivals")
    press(browser, "Pause")
    shows(browser, "Resume")
    assert app.backend.survey().paused == {"arrivals"}
    assert password not in dashboard.output
