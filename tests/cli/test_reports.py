import json
import time

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from queuekit.liveness.heartbeats import WORKER, Activity, Presence
from queuekit.text import PROSE, printable

pytestmark = pytest.mark.stores("sqlite")


def test_an_empty_store_says_what_to_do(cli):
    assert cli.counts() == (0, 0, 0, 0)
    assert "queuekit work" in cli("stats")
    assert cli("jobs").startswith("No jobs.")
    assert cli("failed") == "No failed jobs.\n"
    assert cli.json("failed") == cli.json("jobs") == []
    assert "No worker is running" in cli("restart")


def test_stats_shows_live_workers_and_the_oldest_job(cli):
    busy = [Activity("a1", "shop.send", "mail", 1.5)]
    worker = Presence("web-1", "host", 42, time.time(), 2, 4, ["mail"], running=busy)
    cli.backend.write_record(WORKER, "prefix", msgspec.json.encode(worker), 60)
    cli.push(at=time.time() - 600)
    stats = cli.json("stats")
    assert stats["workers"][0]["running"][0]["name"] == "shop.send"
    assert [queue["workers"] for queue in stats["queues"].values()] == [0, 1]
    assert stats["queues"]["default"]["oldest_ready_seconds"] >= 600
    assert "web-1" in cli("stats")
    assert "1 worker" in cli("restart")


def test_a_table_is_paged_and_keeps_ids_whole(cli):
    ids = cli.push(60, payload=json.dumps({"text": "x" * 5000}).encode())
    result = cli.run("jobs")
    assert [line.split()[0] for line in result.out.splitlines()[1:]] == ids[::-1][:50]
    assert "For more: --cursor " in result.err
    assert len(cli("jobs", "--limit", 0).splitlines()) == 61
    assert "past the end" in cli("jobs", "--offset", 60)


def test_large_payloads_do_not_cut_a_listing_short(cli):
    ids = cli.fail(9, payload=json.dumps({"text": "x" * 400_000}).encode())
    assert cli.ids("jobs") == ids[::-1]
    assert cli.ids("failed") == ids[::-1]
    assert cli.ids("failed", "--offset", 2, "--limit", 5) == ids[::-1][2:7]


def test_show_has_the_whole_job(cli):
    notes = json.dumps({"failures": 2, "traceback": "Traceback:\n  line 1\nValueError: no"})
    (id,) = cli.fail(payload=b'{"order_id":42}', notes=notes, headers='{"timeout":5}', priority=7)
    shown = cli("show", f" {id.upper()}\r\n")
    for part in (id, '"order_id": 42', "\n    line 1\n", "2 failed", "timeout=5", "2001-09-09"):
        assert part in shown
    expected = {"arguments": {"order_id": 42}, "failures": 2, "priority": 7, "state": "failed"}
    assert expected.items() <= cli.json("show", id).items()


@pytest.mark.parametrize("payload", [b"\xff\x00", b"[1]", b'{"a":' * 5000], ids=range(3))
def test_a_corrupt_payload_is_shown(cli, payload):
    (id,) = cli.fail(payload=payload)
    assert "Corrupt payload" in cli("show", id)
    assert cli.json("show", id)["arguments"] is None
    assert id in cli("jobs")


def test_users_text_stays_text(cli):
    text = "[bold]é[/nothing] \x1b[2J\x9b\x07\r\u202e\x7f"
    payload, notes = json.dumps({text: text}).encode(), json.dumps({"traceback": text})
    (id,) = cli.fail(payload=payload, error=text, notes=notes)
    for command in (["jobs"], ["failed"], ["show", id]):
        assert "[bold]é[/nothing]" in cli(*command)
        assert (cli(*command) + cli(*command, "--json")).replace("\n", "").isprintable()
    assert cli.json("show", id)["arguments"] == {text: text}
    assert cli.error("show", text).isprintable()


@settings(derandomize=True, database=None, deadline=None)
@given(st.text(st.characters()))
def test_any_text_becomes_printable(text):
    assert printable(text).isprintable()
    assert printable(printable(text)) == printable(text)


def test_prose_keeps_its_layout_and_loses_its_controls():
    prose = "10\u00a0€\n\t👩\u200d💻\u3000"
    shown = printable(prose + "\r\x9b\u2028\u202e\ud800", keep=PROSE)
    assert shown == prose + r"\r\x9b\u2028\u202e\ud800"
