"""Wrappers that rename or convert arguments, are generated, or hide the function inside them."""

import inspect
from functools import partial, wraps
from typing import Annotated
from uuid import UUID

import pytest

from queuekit import InvalidJob, Secret, job
from queuekit.contracts import Reserved
from queuekit.jobs.arguments import Mismatch
from queuekit.jobs.handler import handlers
from queuekit.jobs.secrets import Secrets
from tests.jobs.test_decorators import ID, Order, as_job, call, run, shows

PASSWORD = "hunter2"


def generated(function):
    """It has no source and keeps its state in keywords, as beartype's wrapper does."""
    scope = {"function": function}
    exec("def wrapper(*args, __inner=function, **kwargs): return __inner(*args, **kwargs)", scope)
    return wraps(function)(scope["wrapper"])


def injects_with_own_signature(function):
    """It sets a signature and no `__wrapped__`, as dishka's wrapper does."""

    def wrapper(*args, **kwargs):
        return function(*args, session="S", **kwargs)

    wrapper.__signature__ = inspect.signature(lambda order: None)
    return wrapper


def converts(convert):
    def decorate(function):
        @wraps(function)
        def wrapper(value):
            return function(convert(value))

        return wrapper

    return decorate


def swaps(function):
    @wraps(function)
    def wrapper(a, b):
        return function(b, a)

    return wrapper


def strips(function):
    @wraps(function)
    def wrapper(user, text, retry=False):
        return function(user, text.strip())

    return wrapper


def has_own_parameters(function):
    @wraps(function)
    def wrapper(*args, order: Order = None, pin: Annotated[str, Secret] = "", **kwargs):
        return order, function(*args, **kwargs)

    return wrapper


def inserts_obscurely(function):
    @wraps(function)
    def wrapper(*args, **kwargs):
        return partial(function, "S")(*args, **kwargs)

    return wrapper


def drops_first(function):
    @wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args[1:], **kwargs)

    return wrapper


def without_wraps(function):
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def takes_order(value: Order):
    return value


def takes_id(value: UUID):
    return value


def pair(a, b=None, *, c: int = 3):
    return a, b, c


def log_in(user, password):
    return user, password


def unlock(user, code: Annotated[str, Secret]):
    return user, code


@pytest.mark.parametrize(
    ("function", "calls"),
    [
        (generated(takes_order), [call(Order(1)), call(value=Order(1))]),
        (lambda __a: __a, [call(1)]),
        (injects_with_own_signature(lambda session, order: (session, order)), [call(order=1)]),
        (converts(lambda data: Order(**data))(takes_order), [call({"id": 1})]),
        (converts(UUID)(takes_id), [call(str(ID))]),
        (converts(repr)(takes_id), [call(ID), call(str(ID))]),
        (has_own_parameters(pair), [call(1, order=Order(1))]),
        (swaps(pair), [call(a=1, b=1), call(a=1, b=2), call(b=1, a=2), call(1, 2)]),
        (pair, [call(1), call(1, c=2), call(c=1, a=2), call(True, None), call(ID), call("a")]),
        (shows(pair), [call(1), call(1, 2), call(a=1, b=2), call(b=1, a=2), call(1, c=2, b=ID)]),
    ],
)
def test_a_job_does_what_its_plain_call_does_every_time(function, calls):
    marked, payloads = as_job(function), []
    for args, kwargs in calls * 2:  # The second round takes the shortcuts.
        payloads.append(marked.bind(*args, **kwargs).payload)
        assert repr(run(marked, payloads[-1])) == repr(function(*args, **kwargs))
    assert payloads[: len(calls)] == payloads[len(calls) :]


def test_a_spelling_that_was_seen_before_is_still_checked():
    def function(count: int, share: float = 0, text=""): ...

    marked = as_job(shows(function))
    for args, kwargs in [call(count=1), call(1, 1), call(1, 0.5), call(1, text="a")]:
        run(marked, marked.bind(*args, **kwargs).payload)
    for (args, kwargs), message in [
        (call(count=True), "Expected `int`"),
        (call(1, 2**60 + 1), "would change"),
        (call(1, float("nan")), "not JSON"),
        (call(1, text="\ud800"), "surrogates"),
        (call(1, text="a" * 2**20), "too large"),
    ]:
        with pytest.raises(InvalidJob, match=message):
            marked.bind(*args, **kwargs)
    with pytest.raises(Mismatch, match="Expected `int`"):
        run(marked, b'{"$call":{"positional":0},"count":"1"}')


@pytest.mark.parametrize("unique", [True, "{password}"])
def test_a_wrapper_s_own_name_for_an_argument_changes_no_key(unique):
    undecorated = job(name="a", unique=unique)(log_in).bind("ann", "x")
    handlers.clear()
    marked = job(name="a", unique=unique, group="{text}")(strips(log_in))
    assert (marked.bind("ann", text="x").key, marked.bind("ann", "x").group) == (
        undecorated.key,
        "x",
    )
    # This payload has the inner function's names.
    assert run(marked, undecorated.payload) == ("ann", "x")
    named = marked.handler.arguments.named(undecorated.payload)
    assert marked.handler.key_and_group.of(named) == (undecorated.key, "x")


@pytest.mark.parametrize(
    ("function", "given"),
    [
        (strips(log_in), call("ann", PASSWORD)),
        (strips(unlock), call("ann", text=PASSWORD)),
        (has_own_parameters(pair), call(1, pin=PASSWORD)),
        (without_wraps(log_in), call("ann", PASSWORD)),
        (without_wraps(unlock), call("ann", code=PASSWORD)),
        (inserts_obscurely(lambda session, user, password=None: None), call("ann", PASSWORD)),
        (drops_first(lambda password, user=None: None), call("tenant", PASSWORD)),
    ],
)
def test_no_decorator_shows_a_secret(function, given):
    marked = as_job(function)
    payload = marked.bind(*given[0], **given[1]).payload
    secrets = Secrets(
        Reserved("1", "default", "", "elsewhere", payload, marked.route.target.headers)
    )
    assert PASSWORD in payload.decode()
    assert PASSWORD not in str(secrets.arguments) + secrets.scrub(f"wrong: {PASSWORD}")


def test_a_secret_is_not_stored_among_surplus_arguments():
    with pytest.raises(InvalidJob, match="Pass the arguments by keyword"):
        as_job(drops_first(log_in)).bind("tenant", "ann", PASSWORD)


def test_a_generated_wrapper_keeps_its_state_to_itself():
    marked = as_job(generated(log_in))
    named = marked.handler.arguments.named(marked.bind("ann", "x").payload)
    assert named == {"user": "ann", "password": "x"}
