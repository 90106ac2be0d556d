import io

import pytest

pytestmark = pytest.mark.stores("sqlite")

JOBS = """
from datetime import date
from queuekit import job

print("loading")

@job(queue="mail", priority=5)
def send_receipt(order_id: int, day: date | None = None): ...
"""


@pytest.mark.parametrize("name", ["shop.tasks.send_receipt", "send_receipt"])
def test_a_known_job_goes_to_its_own_queue(cli, folder, name):
    folder.write("shop/tasks.py", JOBS)
    id = cli.json("dispatch", name, '{"order_id": 1, "day": "2030-01-02"}')["id"]
    job = cli.json("show", id)
    assert (job["name"], job["queue"], job["priority"]) == ("shop.tasks.send_receipt", "mail", 5)
    assert job["arguments"] == {"order_id": 1, "day": "2030-01-02"}


def test_the_code_is_not_needed(cli):
    options = ("--queue", "other", "--delay", 600, "--priority", -3)
    result = cli.run("dispatch", "billing.charge", """'{"a": [1]}'""", *options)
    assert "not checked" in result.err
    job = cli.json("show", result.out.split()[-1])
    assert (job["queue"], job["state"], job["priority"]) == ("other", "delayed", -3)
    assert job["arguments"] == {"a": [1]}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_arguments_can_come_from_stdin(cli, monkeypatch, encoding):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO('{"a": "é"}'.encode(encoding))))
    cli("dispatch", "billing.charge", "-")
    assert cli.json("jobs")[0]["arguments"] == {"a": "é"}


def test_no_check_loads_no_job(cli, folder):
    folder.write("shop/tasks.py", JOBS + "raise RuntimeError")
    cli("dispatch", "shop.tasks.send_receipt", "--no-check")
    assert cli.counts() == (1, 0, 0, 0)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["shop.tasks.send_reciept"], "Did you mean shop.tasks.send_receipt?"),
        (["send_reciept"], "Did you mean send_receipt?"),
        (["shop.tasks.x"], "--no-check"),
        (["send_receipt"], "missing required field `order_id`"),
        (["send_receipt", '{"order_id": "1"}'], "It takes order_id: int"),
        (["send_receipt", '{"order_id": 1, "x": 2}'], "unknown field `x`"),
        (["other", "{order_id: 1}"], "one JSON object"),
        (["other", "[1]"], "one JSON object"),
        (["other", '{"a": NaN}'], "one JSON object"),
        (["other", "--priority", 101], "-100 to 100"),
        (["other", "--queue", "@outbox"], "must be 1 to 80"),
        ([""], "1 to 255"),
    ],
)
def test_a_mistake_stores_nothing(cli, folder, arguments, expected):
    folder.write("shop/tasks.py", JOBS.replace('print("loading")', ""))
    assert expected in cli.error("dispatch", *arguments)
    assert cli.json("jobs") == []
