"""What only a browser shows. All these tests share one."""

import ssl
import time
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import urlopen

import pytest
from selenium.webdriver import ActionChains
from selenium.webdriver.support.select import Select
from starlette.responses import HTMLResponse, RedirectResponse
from starlette.routing import Mount, Route, Router

import queuekit
from queuekit import metrics
from queuekit.dashboard import create_app
from queuekit.metrics import Figures

from .browser import button, emulate, serving, shows, start_dashboard, text_of
from .tls_proxy import tls_proxy

pytestmark = pytest.mark.stores("sqlite")

CUT_OFF = """return [...document.querySelectorAll(".clock, .moment, .badge, .button, time")]
    .filter((each) => each.getBoundingClientRect().right > innerWidth
        || (each.clientWidth && each.scrollWidth > each.clientWidth))
    .map((each) => each.textContent)"""


@pytest.fixture(autouse=True)
def desktop(browser):
    emulate(browser, 1280, 900)
    browser.get_log("browser")
    yield
    browser.get("about:blank")


@pytest.fixture
def url(web):
    with serving(web.client.app) as url:
        yield url


@pytest.mark.stores("mariadb")
def test_an_operator_follows_a_failure_and_stops_a_running_job(browser, app):
    dashboard, url = start_dashboard(app.project)
    browser.get(url)
    shows(browser, "Nothing to show yet")

    failed = app.send("broken", {"max_attempts": 1}, message="order 8")
    slow = app.send("sleep", seconds=600)
    app.worker()
    shows(browser, "1 in the last hour")
    column = browser.find_element("css selector", ".chart rect[data-tip^='Failed 1']")
    ActionChains(browser).move_to_element(column).perform()
    assert "Failed 1" in browser.find_element("id", "tip").text

    button(browser, "Jobs").click()
    browser.find_element("name", "q").send_keys('"order 8"\n')
    shows(browser, "1 match")
    button(browser, "Forget").click()
    shows(browser, "Forget jobs.broken?")
    ActionChains(browser).click(button(browser, "Yes, forget")).click().perform()
    shows(browser, f"Deleted jobs.broken ({failed}).")

    app.wait_until_in("running", slow)
    browser.get(f"{url}jobs/{slow}")
    for label, then in (
        ("Cancel", "Cancel jobs.sleep?"),
        ("Yes, cancel", "It is being cancelled. Its handler has been asked to stop"),
        ("Stop now", "Stop jobs.sleep now?"),
        ("Yes, stop", "jobs.sleep cancelled"),
    ):
        button(browser, label).click()
        shows(browser, then)
    assert browser.get_log("browser") == []  # It would have any breach of the security policy.

    browser.get(url)
    dashboard.stop()
    shows(browser, "The dashboard does not answer")
    assert "Traceback" not in dashboard.output


def test_rows_stay_under_the_pointer_and_back_restores_the_filters(browser, web, url):
    web.push(queue="mail")
    web.push(queue="reports")
    browser.get(url + "queues")
    pause = browser.find_element("css selector", "[data-row=mail] button")
    ActionChains(browser).move_to_element(pause).perform()
    web.push(queue="arrivals")
    web.push(41, queue="mail")
    shows(browser, "It stays still until you point elsewhere")
    shows(browser, "mail no worker 0 0 42")
    assert "arrivals" not in text_of(browser)
    ActionChains(browser).click().perform()
    shows(browser, "Paused the queue mail.")
    second_click = "new MouseEvent('click', {detail: 2, bubbles: true, cancelable: true})"
    resume = button(browser, "Resume")
    assert not browser.execute_script(f"return arguments[0].dispatchEvent({second_click})", resume)
    assert web.backend.survey().paused == {"mail"} and "arrivals" in text_of(browser)

    metrics.add(web.backend, {("mail", "shop.send"): Figures(7)}, time.time())
    browser.get(url + "?name=shop.send")
    Select(browser.find_element("name", "queue")).select_by_value("reports")
    shows(browser, "Done 0 In the last hour")
    browser.back()
    shows(browser, "Done 7 In the last hour")
    assert browser.find_element("name", "queue").get_property("value") == ""


def test_every_page_fits_a_phone(browser, web, url):
    @queuekit.job(name="shop.a_long_name" * 4, cron="0 9 * * *", timezone="America/Los_Angeles")
    def digest(): ...

    flow = queuekit.chain(digest.bind(), queuekit.batch([digest.bind()] * 60)).dispatch()
    (id,) = web.fail(error="ValueError: " + "x" * 300)
    emulate(browser, 340, 740, "dark")
    paths = ["", "queues", "failures", "jobs", f"jobs/{id}", "batches", f"workflows/{flow.id}"]
    for path in (*paths, "confirm/forget-all?state=failed", "schedules"):
        browser.get(url + path)
        assert browser.execute_script("return document.documentElement.scrollWidth") == 340, path
        assert browser.execute_script(CUT_OFF) == [], path
    shows(browser, ", 09:00 P")


def test_an_expired_session_asks_to_sign_in(browser, settings):
    verdicts = [True]
    dashboard = create_app(authorize=lambda request: verdicts[-1])
    login = Route("/login", lambda request: HTMLResponse("The shop's login page"))
    with serving(Router([login, Mount("/jobs", dashboard)])) as url:
        for refusal in (False, RedirectResponse("/login")):
            verdicts.append(True)
            browser.get(url + "jobs/queues")
            verdicts.append(refusal)
            shows(browser, "Your session has ended")
            assert "does not answer" not in text_of(browser)
        button(browser, "Sign in again").click()
        shows(browser, "The shop's login page")


def test_the_password_works_behind_a_tls_proxy(browser, app, tmp_path):
    password = "a-long-enough-password"
    dashboard, url = start_dashboard(app.project, env={"QUEUE_DASHBOARD_PASSWORD": password})
    with tls_proxy(urlsplit(url).netloc, tmp_path) as proxy:
        trusting = ssl.create_default_context(cafile=tmp_path / "ca.pem")
        with pytest.raises(HTTPError, match="401") as refused:
            urlopen(f"https://{proxy}/queues", context=trusting)
        refused.value.close()

        browser.get(f"https://operator:{password}@{proxy}/queues")
        ActionChains(browser).move_to_element(browser.find_element("tag name", "h1")).perform()
        app.send("broken", {"queue": "arrivals"})
        shows(browser, "arrivals")
        button(browser, "Pause").click()
        shows(browser, "Paused the queue arrivals.")
        assert browser.execute_script("return location.origin") == f"https://{proxy}"
        browser.get("about:blank")
    assert app.backend.survey().paused == {"arrivals"}
    assert password not in dashboard.output
