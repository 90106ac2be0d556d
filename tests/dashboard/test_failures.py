import threading
from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from queuekit.admin.causes import causes, has_cause, wording_of
from queuekit.dashboard import grouping, job_pages
from queuekit.dispatch.info import JobInfo
from tests.support import wait_until

FIRST = [
    "Ada",
    "Zoë",
    "Jean-Luc",
    "Bo",
    "Cy",
    "Di",
    "Ed",
    "Flo",
    "Gus",
    "Hal",
    "Ivy",
    "Jo",
    "Kit",
    "Lou",
    "Max",
]
LAST = ["Smith", "O'Neil", "van der Berg", "Li", "Ltd", "Roux", "Oz", "Diaz", "Ito", "Kim"]
NAMES = [" ".join(name) for name in product(FIRST, LAST)]


def failed(error):
    return JobInfo("id", "shop.send", "default", "failed", None, error=error)


def sizes(errors):
    """Of the groups, as their keys select them."""
    jobs = list(map(failed, errors))
    keys = causes({wording_of(job) for job in jobs})
    return sorted(sum(has_cause(job, key) for job in jobs) for key in keys)


@pytest.mark.parametrize("spell", [str, str.lower, lambda name: name.lower().replace(" ", "_")])
@pytest.mark.parametrize(
    "error", ["E: No card for {}", "E: Customer '{}' is blocked", "E: {} has no card on file"]
)
def test_errors_that_differ_in_a_name_are_one_group(error, spell):
    assert sizes([error.format(spell(name)) for name in NAMES]) == [150]


@pytest.mark.parametrize("error", ["HTTPError: {}", "E: got {} from the shop", "E: refused ({})"])
def test_each_status_has_its_own_group(error):
    assert sizes([error.format(status) for status in (401, 403, 404, 422, 429, 500)]) == [1] * 6


def test_other_words_keep_groups_apart_and_other_numbers_do_not():
    reasons = ("was declined", "has expired")
    assert sizes([f"E: the card of {name} {why}" for name in NAMES for why in reasons]) == [150] * 2
    assert sizes(["E: Cannot reach Stripe", "E: Cannot reach Twilio"]) == [1, 1]
    assert sizes([f"E: order {n} of u{n}@example.com is late" for n in range(600)]) == [600]


@settings(derandomize=True, deadline=None, database=None)
@given(
    st.lists(
        st.lists(st.sampled_from([*FIRST[:7], "no", "card", "7", ":"]), max_size=4), max_size=60
    )
)
def test_every_failure_is_in_exactly_one_group(messages):
    jobs = [failed(f"E: for {' '.join(words)}") for words in messages]
    groups = causes({wording_of(job) for job in jobs})
    for job in jobs:
        (key,) = (key for key in groups if has_cause(job, key))
        assert wording_of(job) in groups[key]


def test_the_page_counts_every_failure_and_forgets_one_group(web, monkeypatch):
    monkeypatch.setattr(job_pages, "ROWS", 3)
    for count, status in enumerate((401, 404, 422, 429), 1):
        web.fail(count, error=f"HTTPError: HTTP {status}", queue="mail")
    for name in NAMES[::15]:
        web.fail(error=f"LookupError: No card for {name}")
    web.fail(2500, at=1e9 + 1, error="TimeoutError: no answer")

    page = web.get("/failures")
    assert "1 to 3 of 6 groups, from 2,520 failed jobs" in page.text
    assert "no answer shop.send in default 2,500" in page.text
    assert "10 errors that differ in one name 10" in page.text
    page = web.press(page, "Next")
    assert len(web.press(page, "HTTPError: HTTP 404").jobs) == 2
    page = web.confirm(page, "Forget")
    assert "Deleted 3 jobs" in page.text and "HTTP 422" not in page.text
    assert web.counts("mail") == (0, 0, 0, 7)


@pytest.mark.stores("sqlite")
def test_a_slow_grouping_shows_its_progress_and_no_partial_counts(web, monkeypatch):
    web.fail(3)
    scan, go_on = web.backend.scan, threading.Event()
    monkeypatch.setattr(web.backend, "scan", lambda *given: go_on.wait(60) and scan(*given))
    monkeypatch.setattr(grouping, "_REQUEST_WAITS", 0)
    del web.client.headers["Cache-Control"]
    page = web.get("/failures")
    assert "It has read 0 of 3" in page.text and "data-live" in page.html
    go_on.set()
    wait_until(lambda: "1 group, from 3 failed jobs" in web.get("/failures").text)
