"""A durable job's page, and sending its event from there."""

import re
from html import unescape

import pytest

import queuekit
from queuekit import durable
from queuekit.contracts.retry import Rules
from queuekit.execution import finish
from queuekit.execution.in_process import InProcess
from queuekit.lifecycle.settler import Settler
from queuekit.settings.connections import configuration

pytestmark = pytest.mark.stores("sqlite", "redis")


def work(*queues):
    host = InProcess(None, Rules(), Settler(configuration().connection().backend))
    for queue in queues:
        finish(host.work(queue, blocking=True))


def test_a_jobs_page_lists_its_steps_and_sends_its_event(web):
    @queuekit.job(name="shop.review", keep_result=60)
    def review():
        durable.step("<b>draft</b>", dict, password="opensesame", pages=3)
        return durable.wait_for("approved:<i>7</i>", timeout=3600)

    handle = review.dispatch()
    work("default")
    page = web.get(f"/jobs/{handle.id}")
    assert "It waits for the event 'approved:<i>7</i>'." in page.text
    assert "<b>draft</b> step done" in page.text and '"pages": 3' in page.text
    assert "opensesame" not in page.html and "<b>draft" not in page.html and "<i>7" not in page.html

    action = unescape(re.search(r'action="([^"]*/do/emit[^"]*)&amp;once', page.html)[1])
    refused = web.client.post(action, data={"value": "sales"})
    assert refused.status_code == 400 and "must be JSON" in refused.text
    assert "Sent the event" in web.client.post(action, data={"value": ' {"by": "sales"} '}).text
    work("@side:@events")
    assert "does not wait for that event" in web.client.post(action).text
    work("default")
    assert handle.result(0) == {"by": "sales"}
