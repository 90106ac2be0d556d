import random
import re

import pytest

from queuekit import QueueError
from queuekit.admin import bulk, searching
from queuekit.admin.failures import failure_groups
from queuekit.admin.query import Argument, Query
from queuekit.contracts import Attempts, Envelope, Wait
from queuekit.contracts.spec import Headers
from queuekit.history import upkeep
from tests.history.conftest import Writer, job


def push(history, arguments=None, *, name="shop.send", queue="default", error="", **fields):
    made = job(arguments)
    if error:
        history.now += 0.001
        fields |= {"failed": True, "at": history.now, "attempts": Attempts(1, 0, error)}
    history.store.push([Envelope(made.id, queue, name, made.payload, **fields)])
    return made.id


def stored_and_finished(history, arguments, **fields):
    return [push(history, arguments, **fields), *history.finish(job(arguments, **fields))]


def ids(history, **conditions):
    pages = searching.pages(history.store, Query(**conditions))
    return [each.id for page in pages for each in page.jobs]


def step_through(history, query, size, seconds, between=lambda: None):
    found, cursor = [], ""
    while cursor is not None:
        page = searching.page(history.store, query, size, cursor, seconds)
        assert len(page.jobs) <= size and re.fullmatch(r"[\w-]{1,400}", page.cursor or "end")
        found += [each.id for each in page.jobs]
        cursor = page.cursor
        between()
    return found


@pytest.mark.stores("default")
def test_a_search_covers_every_state_and_goes_on_to_the_end(backend, monkeypatch):
    monkeypatch.setattr(searching, "_FAILED_AT_ONCE", 4)
    history, chance, numbers = Writer(backend), random.Random(1), {}
    history.now = 1e9

    def add(queue="default", finished=False, **fields):
        number = chance.choice([8, 80])
        arguments = {"order_id": number}
        if finished:
            (id,) = history.finish(job(arguments, queue=queue))
        else:
            id = push(history, arguments, queue=queue, **fields)
        numbers[id] = number
        return id

    running = [add()]
    backend.reserve("default", 1, "token", 600)
    waiting, delayed, ready = [add(wait=Wait())], [add(delay=600)], [add() for _ in range(9)]
    kinds = {"finished": True}, {"error": "ValueError: no"}
    ended = [add(chance.choice("abc"), **chance.choice(kinds)) for _ in range(60)]
    expected = waiting + delayed + ready[::-1] + running + ended[::-1]
    assert ids(history) == expected

    def merge():
        upkeep.merge(backend, 0, history.now + 1, 0.01)

    assert step_through(history, Query(), 7, 10, merge) == expected
    eights = Query(arguments=(Argument("order_id", (8,)),))
    for size, seconds in ((2, 10), (50, 0)):
        found = step_through(history, eights, size, seconds)
        assert found == [id for id in expected if numbers[id] == 8]
    assert ids(history, state="waiting") == waiting
    assert ids(history, state="expired") == []
    between = ids(history, since=1e9 + 0.0105, until=1e9 + 0.0205)
    assert between == ended[10:20][::-1]


@pytest.mark.parametrize(
    "text", ['"order_id": 8,', '"order_id":8', "order_id=8", '{"order_id": 8}', "send order_id=8"]
)
def test_an_argument_is_exact_however_it_is_typed(history, text):
    for others in ({"order_id": 80, "n": 8}, {"order_id": 8.5}, {"other_order_id": 8}):
        stored_and_finished(history, others)
    wanted = stored_and_finished(history, {"order_id": 8, "n": 1})
    assert ids(history, text=text) == wanted


def test_a_value_is_compared_with_its_type(history):
    values = [1, "1", True, 'é"\n', [1, {"a": 1, "b": 2}], None, 1e20]
    found = [stored_and_finished(history, {"thing_id": value}) for value in values]
    asked = [1.0, "1", True, 'é"\n', [1, {"b": 2, "a": 1}], None, 10**20]
    for value, expected in zip(asked, found, strict=True):
        assert ids(history, arguments=(Argument("thing_id", (value,)),)) == expected
    assert set(ids(history, text="thing_id=1")) == {*found[0], *found[1]}


def test_quoted_text_is_a_phrase():
    history = Writer(arguments="full")
    apart = stored_and_finished(history, {"note": "declined the card"})
    together = stored_and_finished(history, {"note": 'Card declined: "É"'})
    assert set(ids(history, text="card DECLINED")) == {*apart, *together}
    for phrase in ('"card declined"', "'card declined'", "“card declined”", r'"declined: \"é"'):
        assert ids(history, text=phrase) == together


def test_a_name_is_whole_and_internal_names_must_be_asked_for(history):
    charge = stored_and_finished(history, {}, name="shop.jobs.charge")
    others = stored_and_finished(history, {}, name="shop.jobs.recharge")
    batch = history.finish(job({"total": 1}, name="@batch", queue="@side:default"))
    assert ids(history, name="charge") == ids(history, name="shop.jobs.charge") == charge
    assert set(ids(history)) == {*charge, *others}
    assert ids(history, name="@batch") == batch
    assert ids(history, text=f" {charge[1].upper()} ") == charge[1:]


def test_a_search_by_what_the_history_lacks_says_so(history):
    arguments = {"email": "a@b.org", "n": 1, "pin": 1234, "note_id": "x" * 300}
    stored, _ = stored_and_finished(history, arguments, headers=Headers(secrets=("pin",)).encode())

    def search(text, **more):
        page = searching.page(history.store, Query(text=text, **more), 10)
        return [each.id for each in page.jobs], " ".join(page.warnings)

    found, warning = search("email=a@b.org")
    assert found == [stored] and "does not keep the argument email" in warning
    assert search("email=a@b.org", name="other") == ([], "")
    assert search("n=2") == ([], "")
    assert search("pin=1234") == ([], "The argument pin is secret, so no job can be found by it.")
    assert search("1234")[0] == []
    assert "only the start" in search("note_id=" + "x" * 300)[1]


@pytest.mark.parametrize("cursor", ["nonsense", "é", "eJwDAAAAAAE"])
def test_a_wrong_cursor_is_refused(history, cursor):
    with pytest.raises(QueueError, match="not the cursor of a search"):
        searching.page(history.store, Query(), 1, cursor)


@pytest.mark.parametrize(
    "error",
    [
        "HTTPError: HTTP {}",
        "HTTPError: {} Client Error: Refused for url: https://host/orders/{}",
        "HTTPStatusError: Client error '{} Refused' for url 'https://host/{}'",
        "ApiError: request {1} returned status {0}",
    ],
)
def test_failures_with_other_http_statuses_have_other_causes(history, error):
    for order in range(398, 404):
        for status in (401, 404, 422, 429):
            push(history, error=error.format(status, order))
    groups = failure_groups(history.store)
    assert [group.count for group in groups] == [6] * 4
    assert len(ids(history, cause=groups[0].key)) == 6


def test_failures_that_differ_in_a_name_have_one_cause(history):
    for name in ("Ann", "Zoë O'Neil", "Jean-Luc Le Roux", "Will McAdam", "ACME Ltd"):
        push(history, error=f"ValueError: No card for {name}")
        push(history, error=f"ValueError: customer '{name}' is blocked")
        push(history, {"who": name.lower()}, error=f"ValueError: {name.lower()} has left")
    push(history, error="KeyError: 'email'")
    push(history, error="KeyError: 'phone'")
    assert [group.count for group in failure_groups(history.store)] == [5, 5, 5, 1, 1]


def test_a_secret_in_a_query_is_hidden_in_arguments_and_errors(history):
    error = (
        "ConnectionError: Max retries exceeded with url: /v2?a=1&access_token=abcdef (Caused by "
        "https://h/?next=https://i/?sig=ghijkl), though 'sk/123456' is right. Is it? a=b"
    )
    push(history, {"url": "https://host/v1?api_key=sk%2F123456&page=2"}, error=error)
    (found,) = searching.page(history.store, Query(), 1).jobs
    assert found.arguments == {"url": "https://host/v1?api_key=[hidden]&page=2"}
    assert found.error == re.sub("abcdef|ghijkl|sk/123456", "[hidden]", error)
    assert found.attempts[0].error == found.error


def test_a_bulk_change_takes_only_the_jobs_that_were_asked_about(history):
    other = push(history, {"order_id": 80}, error="ValueError: no")
    for _ in range(3):
        push(history, {"order_id": 8}, error="ValueError: no")
    asked = bulk.preview(history.store, [Query("failed", text='"order_id": 8,')], 60).selection
    later = push(history, {"order_id": 8}, error="ValueError: no")
    assert bulk.apply(history.store, "retry", asked, lambda changed: None) == 3
    assert ids(history, state="failed") == [later, other]
