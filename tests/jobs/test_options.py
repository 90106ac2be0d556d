import enum
import pickle
import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from queuekit import InvalidJob, job
from queuekit.contracts.retry import Rules
from queuekit.jobs.handler import handlers
from queuekit.testing import FakeQueue


def plain(order_id: int) -> int:
    """Doubles."""
    return order_id * 2


def test_a_bare_job_is_still_the_function():
    double = job(plain)
    assert (double(21), double.__name__, double.__doc__) == (42, "plain", "Doubles.")
    assert double.name == f"{__name__}.plain"
    target = handlers[double.name].spec.target
    assert (target.queue, target.priority, target.connection) == ("default", 0, None)
    assert Rules().of(double.handler.spec) == Rules(max_attempts=3, timeout=600)


def test_a_job_is_pickled_by_name_like_a_function(monkeypatch):
    monkeypatch.setitem(globals(), "plain", job(plain))
    assert pickle.loads(pickle.dumps(plain)) is plain


def test_options_reach_the_worker_as_plain_data():
    class Queue(enum.StrEnum):
        MAIL = "mail"

    minute = timedelta(minutes=1)
    handler = job(
        name="receipt",
        queue=Queue.MAIL,
        priority=-100,
        max_attempts=None,
        timeout=minute,
        backoff=[1, minute],
        retry_for=minute * 60,
        fail_on=KeyError,
    )(plain).handler
    target = handler.spec.target
    assert (target.name, target.priority) == ("receipt", -100)
    assert (target.queue, type(target.queue)) == ("mail", str)
    assert Rules().of(handler.spec) == Rules(None, 60, backoff=(1, 60), retry_for=3600)
    assert handler.fail_on == (KeyError,)


@pytest.mark.parametrize(
    ("option", "value", "rule"),
    [
        ("queue", "my mail", "1 to 80 letters"),
        ("queue", "", "1 to 80 letters"),
        ("queue", "q" * 81, "1 to 80 letters"),
        ("queue", "mail\n", "1 to 80 letters"),
        ("name", " ", "printable"),
        ("priority", 101, "-100 to 100"),
        ("priority", "5", "-100 to 100"),
        ("priority", True, "-100 to 100"),
        ("max_attempts", 0, "ambiguous"),
        ("max_attempts", -1, "at least 1"),
        ("timeout", 0, "ambiguous"),
        ("timeout", "30s", "seconds or a timedelta"),
        ("timeout", float("nan"), "seconds or a timedelta"),
        ("backoff", [], "at least one"),
        ("backoff", [1, -1], "seconds or a timedelta"),
        ("fail_on", KeyError(), "exception class"),
        ("on_failure", print, "@job function"),
    ],
)
def test_a_bad_option_is_named_with_its_value_and_rule(option, value, rule):
    with pytest.raises(InvalidJob, match=f"{re.escape(f'plain: {option}={value!r}')} .*{rule}"):
        job(**{option: value})(plain)
    assert not handlers


@pytest.mark.parametrize(
    ("option", "hint"),
    [("queu", "mean queue"), ("max_retries", "mean max_attempts"), ("delay", r"to \.options")],
)
def test_an_unknown_option_gets_a_hint(option, hint):
    with pytest.raises(InvalidJob, match=hint):
        job(**{option: 1})(plain)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"countdown": 1}, "mean delay"),
        ({"backoff": 1}, "to @job"),
        ({"delay": -1}, "from 0"),
        ({"at": datetime(2030, 1, 1)}, "time zone"),
        ({"at": datetime.now(UTC), "delay": 1}, "both delay and at"),
    ],
)
def test_bad_dispatch_options(options, message):
    with pytest.raises(InvalidJob, match=message):
        job(plain).options(**options)


def test_what_cannot_be_a_job():
    def generator():
        yield

    def method(self): ...

    for thing, message in [
        ("mail", "Options go by name"),
        (dict, "marks a function"),
        (lambda: None, "lambda"),
        (generator, "yields"),
        (method, "method"),
    ]:
        with pytest.raises(InvalidJob, match=message):
            job(thing)


def test_two_functions_cannot_share_a_name_but_one_can_be_loaded_twice():
    class Mail:
        def run(): ...

    class Sms:
        def run(): ...

    job(Mail.run)
    job(Mail.run)
    with pytest.raises(InvalidJob, match="Two jobs are named"):
        job(Sms.run)


def test_on_failure_takes_what_the_failed_job_can_give():
    @job(queue="alerts")
    def alert(order_id: int, error: str, loud: bool = False): ...

    @job
    def page(team: str): ...

    failure_job = job(on_failure=alert)(plain).handler.spec.on_failure
    assert (failure_job.target.queue, failure_job.parameters) == ("alerts", ("order_id", "error"))
    failure_job = job(on_failure=page.bind("ops"))(plain).handler.spec.on_failure
    assert failure_job.payload == b'{"team":"ops"}'
    with pytest.raises(InvalidJob, match="needs 'team'"):
        job(on_failure=page)(plain)


def test_on_failure_gets_the_defaults_that_the_dispatch_left_out():
    seen, unset = [], object()

    @job
    def tell(fee: Decimal, currency: str = "?", note: str = "none", clock="own"):
        seen.append((fee, currency, note, clock))

    @job(max_attempts=1, on_failure=tell)
    def bill(fee: Decimal = Decimal("1.50"), currency="EUR", note=None, clock=unset, other=unset):
        raise ValueError

    with FakeQueue() as queue:
        bill.dispatch()
        bill.dispatch(currency="USD", note="late")
        queue.run(allow_errors=True)
    assert seen == [
        (Decimal("1.50"), "EUR", "none", "own"),
        (Decimal("1.50"), "USD", "late", "own"),
    ]


@pytest.mark.parametrize("default", [object(), float("nan"), None])
def test_a_default_that_on_failure_needs_and_cannot_get_is_refused(default):
    @job
    def warn(limit: float): ...

    def measure(limit=default): ...

    with pytest.raises(InvalidJob, match="Give 'limit' a default in warn too"):
        job(on_failure=warn)(measure)
