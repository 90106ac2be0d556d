"""Sentry's own Celery integration works in a runner, beside queuekit's."""

import pytest

pytestmark = pytest.mark.stores("redis")

SENTRY = """
import sentry_sdk
from sentry_sdk.integrations.celery import CeleryIntegration

class Ledger(sentry_sdk.transport.Transport):
    def capture_envelope(self, envelope):
        if event := envelope.get_event():
            record(heard=event["transaction"], text=json.dumps(event))

def trace_id():
    return sentry_sdk.get_traceparent().split("-")[0]

@app.task
def traced():
    record(trace=trace_id())

sentry_sdk.init(
    "http://key@127.0.0.1/1",
    transport=Ledger,
    integrations=[CeleryIntegration()],
    auto_enabling_integrations=False,
)
"""


def test_each_failure_is_heard_once_and_a_trace_reaches_the_task(shop):
    shop.append(SENTRY)
    trace = shop.run("""
        log_in.delay(8, "hunter2" * 2), flaky.delay(1), limited.delay(), traced.delay()
        trace_id()
    """)
    shop.drain()
    heard = [each for each in shop.records() if "heard" in each]
    assert sorted(each["heard"] for each in heard) == ["shop.limited", "shop.log_in"]
    assert not [each["heard"] for each in heard if "hunter2hunter2" in each["text"]]
    assert shop.records(trace=trace)
