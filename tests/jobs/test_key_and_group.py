"""The options for keys, groups and schedules, at decoration and at dispatch."""

import os
import re
import subprocess
import sys
import time
from dataclasses import dataclass
from datetime import UTC
from zoneinfo import ZoneInfo

import pytest

from queuekit import InvalidJob, dispatch_by_name, job
from queuekit.contracts.grouping import group_name, limits_of
from tests.dispatch.in_process import sync  # noqa: F401


@dataclass
class Account:
    id: int


def send(order_id: int, note: str = ""): ...


def pair(a="", b=""): ...


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"unique": "{order}"}, "names 'order', which is not a parameter. .* Did you mean"),
        ({"unique": "{}"}, "not a parameter. The function's parameters are: order_id, note"),
        ({"unique": "order_id"}, "same for every call. Write it as '{order_id}'"),
        ({"unique": "{order_id"}, "is not a template"),
        ({"unique": "{order_id!x}"}, "has a format that it cannot use"),
        ({"unique": 1}, "must be a template"),
        ({"group": "a:{0}"}, "not a parameter"),
        ({"group": "a:{order_id:{width}}"}, "has a format that it cannot use"),
        ({"group": " "}, "must be a template"),
        ({"group": True}, "must be a template"),
        ({"unique_until": "finished"}, "needs unique"),
        ({"unique": True, "unique_until": "done"}, "'started' or 'finished'"),
        ({"debounce": 5, "unique": True, "unique_until": "finished"}, "use concurrency=1"),
        ({"debounce": 0}, "must be above 0"),
        ({"debounce": "5s"}, "seconds or a timedelta"),
        ({"concurrency": 0}, "at least 1"),
        ({"concurrency": True}, "at least 1"),
        ({"ordered": True, "concurrency": 2}, "Remove concurrency"),
        ({"ordered": "yes"}, "True or False"),
        *(({"rate": bad}, "'100/minute'") for bad in (5, "5", "0/s", "1,5/s", "5/ms", "5/0s")),
        ({"throttle_errors": "often"}, "'100/minute'"),
        *(({"cron": bad}, "not a schedule") for bad in ("* * *", "61 * * * *", "0 0 30 2 *", "")),
        ({"cron": "@daily"}, "without arguments, .*'order_id'. Give that a default"),
        ({"cron": "@daily", "timezone": "Paris"}, r"Did you mean '?Europe/Paris'?\?$"),
        ({"cron": "@daily", "timezone": "../zone"}, "IANA time zone"),
        ({"timezone": "UTC"}, "applies only to cron"),
    ],
)
def test_a_bad_option_fails_at_decoration_with_its_remedy(options, message):
    with pytest.raises(InvalidJob, match=f"^@job on send.*{message}"):
        job(**options)(send)


def test_values_as_people_type_them():
    for text, meant in {" 1,000 per Hour": (1000, 3600), "5/10s": (5, 10), "2/m": (2, 60)}.items():
        assert limits_of(job(rate=text)(send).bind(1).group)[1:3] == meant
    zones = {UTC: "UTC", ZoneInfo("Asia/Tokyo"): "Asia/Tokyo", " asia/tokyo": "Asia/Tokyo"}
    for zone, name in zones.items():
        spec = job(name=name, cron=" 0  9 * * MON ", timezone=zone)(pair).handler.spec
        assert (spec.cron, spec.timezone) == ("0 9 * * MON", name)


def test_equal_arguments_give_one_key_however_they_are_passed():
    @job(unique=True)
    def load(ids: dict[int, float], tags: set[int | str], page: int = 1, clock=time.time): ...

    key = load.bind({1: 1, 2: 2.0}, {1, "a"}).key
    assert load.bind(page=1, tags={"a", 1}, ids={2: 2, 1: 1.0}).key == key
    assert load.bind({1: 1, 2: 2.0}, {1, "a"}, 2).key != key
    assert load.bind({1: 1, 2: 2.0}, {"1", "a"}).key != key


def test_different_arguments_or_jobs_never_share_a_key():
    keyed = job(unique="{a}:{b}")(pair)
    assert keyed.bind("x:y", "z").key != keyed.bind("x", "y:z").key
    assert keyed.bind(42).key == keyed.bind("42").key
    assert keyed.bind().key != job(name="other", unique="{a}:{b}")(pair).bind().key
    latest = job(debounce=1, unique="all")(pair)
    assert latest.bind(1).key == latest.bind(2).key


@pytest.mark.parametrize("more", [{}, {"unique": False}])
def test_a_debounced_job_with_parameters_must_say_which_calls_are_alike(more):
    with pytest.raises(InvalidJob, match=r'add unique="\{a\}"\. .* add unique="all"'):
        job(debounce=1, **more)(pair)
    assert job(debounce=1, name="bare", **more)(lambda: None).bind().key


def test_keys_and_groups_are_the_same_in_every_process():
    code = """if True:
        import pydantic, queuekit
        class Filter(pydantic.BaseModel):
            tags: set[str]
        @queuekit.job(name="a", unique=True, group="{tags}")
        def a(tags: set[str], filter: Filter): ...
        call = a.bind(set("abcdef"), Filter(tags=set("abcdef")))
        print(call.key, call.group)
    """
    command = [sys.executable, "-c", code]
    seeds = (os.environ | {"PYTHONHASHSEED": seed} for seed in "12")
    assert len({subprocess.check_output(command, env=env) for env in seeds}) == 1


def test_any_text_makes_a_group_of_its_own():
    grouped = job(group="{a}", concurrency=2**31, rate="1/s", throttle_errors="1/s")(pair)
    texts = ["", " ", "a b", "a%20b", "A b", "é\n\0{}", "x" * 500, "x" * 501, "a!1"]
    names = {group_name(grouped.bind(text).group) for text in texts}
    assert len(names) == len(texts)
    assert all(re.fullmatch("[!-~]{1,150}", name) for name in names)


def test_jobs_share_a_group_if_their_limits_are_of_the_same_kinds():
    def name(**limits):
        return group_name(job(group="api", **limits)(pair).bind().group)

    assert name(rate="1/s") == name(rate="9/hour")
    others = [{}, {"rate": "1/s"}, {"concurrency": 1}, {"concurrency": 2}, {"ordered": True}]
    assert len({name(**limits) for limits in others}) == len(others)


def test_a_template_reaches_into_its_arguments():
    @job(group="account:{account.id}/{tags[kind]}")
    def bill(account: Account, tags: dict[str, str]): ...

    assert bill.bind(Account(7), {"kind": "x"}).group == "account:7/x"
    with pytest.raises(InvalidJob, match="template does not fit these arguments"):
        bill.bind(Account(7), {})


@pytest.mark.parametrize(
    "option", [{"unique": True}, {"debounce": 1, "unique": "all"}, {"concurrency": 1}]
)
def test_the_queue_of_a_key_or_group_cannot_be_overridden(option):
    tied = job(queue="mail", **option)(send)
    tied.options(queue="mail", priority=1)
    for override in (
        lambda: tied.options(queue="other"),
        lambda: tied.bind(1).options(queue="other"),
        lambda: dispatch_by_name(tied.name, {"order_id": 1}, queue="other"),
    ):
        with pytest.raises(InvalidJob, match="Remove queue="):
            override()


def test_an_ordered_job_takes_no_priority():
    with pytest.raises(InvalidJob, match="Remove priority="):
        job(ordered=True)(send).options(priority=1)


@pytest.mark.usefixtures("sync")
def test_the_sync_connection_ignores_keys_and_groups():
    ran = []

    @job(debounce=60, unique="all", rate="1/hour")
    def note(n: int):
        ran.append(n)

    assert [note.dispatch(1).duplicate for _ in range(2)] == [False, False]
    assert ran == [1, 1]
