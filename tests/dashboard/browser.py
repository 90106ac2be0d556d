"""Headless Chromium, and a `queuekit dashboard` for it to visit."""

import os
import re
import shutil
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from selenium import webdriver

from tests.servers import ServerMissing
from tests.support import Project, wait_until
from tests.support.process import Process

FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --disable-dev-shm-usage --hide-scrollbars"
)


@contextmanager
def chromium() -> Iterator[webdriver.Chrome]:
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    driver = shutil.which("chromedriver")
    if not (program and driver):
        raise ServerMissing("needs chromium and chromedriver on the PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    options.accept_insecure_certs = True  # The TLS proxy has an authority of its own.
    options.set_capability("goog:loggingPrefs", {"browser": "WARNING"})
    for flag in FLAGS.split() + ["--no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        yield browser


def emulate(browser: webdriver.Chrome, width: int, height: int, scheme: str = "light") -> None:
    screen = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
    media = {"features": [{"name": "prefers-color-scheme", "value": scheme}]}
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", media)


def text_of(browser: webdriver.Chrome) -> str:
    return " ".join(browser.execute_script("return document.body?.innerText ?? ''").split())


def shows(browser: webdriver.Chrome, text: str) -> None:
    wait_until(lambda: text in text_of(browser), 60, lambda: f"{text!r} in {text_of(browser)}")


def button(browser: webdriver.Chrome, label: str):
    path = f"(//a|//button)[normalize-space(text())='{label}']"
    wait_until(lambda: browser.execute_script("return document.readyState") == "complete")
    return browser.find_element("xpath", path)


@contextmanager
def serving(app) -> Iterator[str]:
    """Serves an application from a thread of this process, and gives its address."""
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, lifespan="off", ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/"
        finally:
            server.should_exit = True
            thread.join()


def start_dashboard(project: Project, *flags: str, env=None) -> tuple[Process, str]:
    process = project.start("-m", "queuekit", "dashboard", "--port", 0, *flags, env=env)
    wait_until(lambda: "Ctrl-C" in process.output or not process.running, 60, "the dashboard")
    assert process.running, process.output
    return process, re.search(r"http://\S+/(?= )", process.output)[0]
