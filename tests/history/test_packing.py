import os
import uuid

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from queuekit import ConfigError
from queuekit.contracts import BATCH_BYTES, retry
from queuekit.contracts.spec import Headers, JobSpec, Target
from queuekit.history.arguments import kept_arguments
from queuekit.ids import new_ids
from tests.history.conftest import START, Writer, job

UUID = str(uuid.uuid4())
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e9, 1e9) | st.text() | st.just(UUID),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=4,
)
NAMES = st.sampled_from(["n", "n2", "id", "order_ids", "note", "token", "otp", "pin", "$call"])


@pytest.mark.parametrize("count", [1, 15, 16, 1000])
@pytest.mark.parametrize("make_ids", [new_ids, lambda count: [f"Job{n}" for n in range(count)]])
def test_a_record_is_read_as_it_was_written(history, count, make_ids):
    ids = make_ids(count)
    history.finish(*(job({"n": n}, id=id, name=f"shop.{n % 3}") for n, id in enumerate(ids)))
    found = {record.id: record for record in history.walk()}
    assert len(found) == count
    for n, id in enumerate(ids):
        record = found[id]
        assert (record.name, record.arguments) == (f"shop.{n % 3}", b'{"n":%d}' % n)
        assert (record.queue, record.state, record.finished) == (
            "default",
            "succeeded",
            history.now,
        )
        assert record.attempts == (
            retry.Attempt(1, "returned", "", history.now - 0.5, 0.25, "worker-1"),
        )
    assert history.reader.find(ids[-1]) == found[ids[-1]]
    assert history.reader.find("absent") is None


def test_by_default_only_impersonal_arguments_are_kept(history):
    kept = {"n": 1.5, "ok": True, "none": None, "key": UUID, "id": "a", "user_ids": ["b", 2]}
    dropped = {"email": "a@b.org", "grid": "x", "rows": [1], "user": {"id": 1}, "near": "x" * 36}
    given = kept | dropped | {"otp": 123456, "$call": {"positional": 1}}
    expected = kept | dict.fromkeys(dropped, "[not kept]") | {"otp": "[hidden]"}
    assert history.kept(job(given)) == [expected]
    assert history.kept(job({"otp": 1}), job({"otp": 2})) == [{"otp": "[hidden]"}] * 2


@pytest.mark.parametrize(
    ("history", "headers"),
    [
        (Writer(arguments="Full"), ""),
        (Writer(specs={"shop.send": JobSpec(Target("shop.send"), history="full")}), ""),
        (Writer(), Headers(history="full").encode()),
    ],
)
def test_a_full_history_cuts_long_values_and_hides_secrets(history, headers):
    given = {"email": "a@b.org", "text": "x" * 999, "rows": list(range(999))}
    given |= {"login": {"password": "hunter22"}, "url": "https://host/v1?a=1&api_key=sk-123456"}
    assert history.kept(job(given, headers=headers)) == [
        {
            "email": "a@b.org",
            "text": "x" * 200 + "[cut]",
            "rows": [*range(100), "[cut]"],
            "login": {"password": "[hidden]"},
            "url": "https://host/v1?a=1&api_key=[hidden]",
        }
    ]


def test_marked_secrets_are_hidden_in_arguments_and_errors():
    marks = Headers(secrets=("pin",)).encode()
    history = Writer(specs={"known": JobSpec(Target("known", headers=marks))})
    for secret in (job({"pin": 482913}, name="known"), job({"pin": 482913}, headers=marks)):
        secret.attempts = retry.after_failure(secret, retry.Rules(), 0, "Bad 482913").attempts
        assert history.kept(secret, job({"pin": 7})) == [{"pin": "[hidden]"}, {"pin": 7}]
        assert history.reader.find(secret.id).attempts[0].error == "Bad [hidden]"


def test_a_job_or_a_setting_can_turn_it_off():
    history = Writer(specs={"quiet": JobSpec(Target("quiet"), history=False)})
    unlisted = job(name="quiet"), job(headers=Headers(history=False).encode())
    ids = history.finish(*unlisted, job())
    assert [record.id for record in history.walk()] == ids[2:]
    for off in (Writer(seconds=0), Writer(bytes=0)):
        off.finish(job())
        assert not off.blocks()


@pytest.mark.parametrize(
    "payload", [b"", b"\xff", b"[1]", b"{}\n{}", b'{"a":' * 5000], ids=range(5)
)
def test_a_corrupt_payload_costs_only_its_own_arguments(history, payload):
    assert history.kept(job({"n": 1}), job(payload), job(b'{ "n":\n2 }')) == [
        {"n": 1},
        None,
        {"n": 2},
    ]


def test_a_batch_keeps_its_summary(history):
    summary = {"state": "succeeded", "total": 3, "names": ["shop.send"]}
    assert history.kept(job(summary, name="@batch", queue="@side:default")) == [summary]


def test_records_that_are_too_large_are_shortened_and_none_is_lost():
    history = Writer(arguments="full")
    jobs = [job({"rows": [os.urandom(100).hex() for _ in range(15)]}) for _ in range(999)]
    ids = history.finish(*jobs, job({"n": 1}))
    assert history.blocks()[0].size < BATCH_BYTES
    assert len(list(history.walk())) == 1000
    assert history.reader.find(ids[-1]).arguments == b'{"n":1}'


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.dictionaries(NAMES, VALUES, max_size=3), min_size=1, max_size=4), st.booleans())
def test_what_is_kept_of_a_job_does_not_depend_on_its_neighbours(rows, full):
    payloads = list(map(msgspec.json.encode, rows))
    beside_corrupt = kept_arguments([*payloads, b"!"], (), full=full)[:-1]
    assert kept_arguments(payloads, (), full=full) == beside_corrupt


@pytest.mark.parametrize(
    ("typed", "size"),
    [("1048576", 1 << 20), ("1_000_000", 10**6), ("1.5 GiB", 3 << 29), ("64mb", 64 * 10**6)],
)
def test_a_size_can_have_a_unit(typed, size):
    assert Writer(bytes=typed).settings.bytes == size


@pytest.mark.parametrize(
    "given", [{"bytes": 256}, {"bytes": "1,5GB"}, {"seconds": "7d"}, {"arguments": "all"}]
)
def test_a_wrong_setting_is_named(given):
    with pytest.raises(ConfigError, match=f"QUEUE_HISTORY_{next(iter(given)).upper()}="):
        Writer(**given)


def test_a_handler_that_did_not_return_adds_no_attempt(history):
    (id,) = history.finish(job(), state="expired", returned=False, after=0)
    record = history.reader.find(id)
    assert (record.state, record.finished, record.attempts) == ("expired", START, ())
