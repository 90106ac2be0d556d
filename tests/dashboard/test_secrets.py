import json
from dataclasses import dataclass
from typing import Annotated
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import queuekit
from queuekit import Secret
from queuekit.contracts import Envelope
from queuekit.dispatch import outbox_rows
from queuekit.jobs.secrets import HIDDEN, Secrets, is_secret_name, marked_names

sqlite = pytest.mark.stores("sqlite")

JOBS = """
    from __future__ import annotations
    from typing import Annotated
    import queuekit

    @queuekit.job(queue="unserved")
    def report(pin: str, error: str): ...

    @queuekit.job(max_attempts=1, on_failure=report, group="card:{pin}")
    def charge(order: int, pin: Annotated[str, queuekit.Secret], account: dict):
        try:
            raise KeyError(pin)
        except KeyError as error:
            raise ValueError(f"order {order} was refused for {account}") from error

    @queuekit.on("failed")
    def listener(event):
        raise RuntimeError("a broken listener")
"""


def secrets(**arguments) -> Secrets:
    return Secrets(Envelope("id", "default", "job", json.dumps(arguments).encode()))


def test_names_of_secrets_are_known_in_any_style():
    hidden = "password newPassword2 db_passwd token accessToken API_KEY X-Api-Key apikey "
    hidden += "client_secret Authorization credentials private_key card_number set-cookie"
    shown = "key cache_key author max_tokens token_id secretary tokenizer passenger secret_name"
    assert [name for name in f"{hidden} {shown}".split() if is_secret_name(name)] == hidden.split()


@dataclass
class Card:
    holder: str
    digits: Annotated[str, Secret]
    spare: "Card | None" = None


Pin = Annotated[int, Secret]


def test_marks_are_found_in_unions_aliases_fields_and_texts():
    def pay(a: Pin | None, b: "list[Pin]", c, d: list[Card], e: int): ...

    pay.__annotations__["c"] = "Annotated[DefinedLater, Secret]"
    assert marked_names(pay) == ("a", "b", "c", "digits")


def test_nested_keys_headers_and_passwords_in_addresses_are_hidden():
    found = secrets(
        users=[{"name": "Ada", "password": "open sesame"}],
        headers=[["Cookie", "a=b"]],
        source="postgres://app:p@ss@db/shop",
        token=None,
        otp=123,
    )
    assert found.arguments == {
        "users": [{"name": "Ada", "password": HIDDEN}],
        "headers": [["Cookie", HIDDEN]],
        "source": f"postgres://app:{HIDDEN}@db/shop",
        "token": None,
        "otp": HIDDEN,
    }
    assert found.scrub("123 is not 1234, nor p@ss") == f"{HIDDEN} is not 1234, nor {HIDDEN}"
    assert found.scrub_cut("user:open ses") == f"user:{HIDDEN}"
    assert found.scrub_corrupt(b'{"n": 1, "token": "abc') == f'{{"n": 1, "token":{HIDDEN}'


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.text(st.characters(codec="utf-8")), st.sampled_from([str, repr, json.dumps, quote]))
def test_a_value_is_scrubbed_however_an_error_quotes_it(text, spell):
    value = f"QQ{text}ZZZZ"
    scrubbed = secrets(token=value).scrub(f"refused: {spell(value)}!")
    assert "QQ" not in scrubbed and "ZZZZ" not in scrubbed and scrubbed.startswith("refused")


@sqlite
def test_a_secret_is_shown_nowhere_by_processes_without_the_code(project, web, cli):
    project.write("jobs.py", JOBS)
    project.python("import jobs; jobs.charge.dispatch(42, 'zebra-77', {'api_key': 'yak\\'s-key'})")
    worker = project.worker("--processes", 1, "--queue", "default", "--stop-when-empty")
    assert worker.wait() == 0
    (id,), (reported,) = cli.ids("failed"), cli.ids("jobs", "--state", "ready")

    outputs = [worker.output, repr(web.backend.find([id])[0].attempts)]
    for command in (["show", id], ["show", reported], ["jobs"], ["failed"]):
        outputs += [cli(*command), cli(*command, "--json")]
    for path in (f"/jobs/{id}", f"/jobs/{reported}", "/jobs", "/jobs?state=failed", "/failures"):
        outputs.append(web.get(path).html)
    for output in outputs:
        assert HIDDEN in output and "zebra" not in output and "yak" not in output
    assert "a broken listener" in worker.output

    assert web.get("/jobs", state="failed", q="order 42").jobs == [id]
    assert not web.get("/jobs", state="failed", q="zebra").jobs
    web.client.post("/do/forget-all?state=failed&q=zebra")
    assert cli.ids("failed") == [id]


@sqlite
def test_the_steps_of_a_chain_keep_their_secrets(web, cli):
    @queuekit.job
    def step(token: str): ...

    queuekit.chain(step.bind("zebra-one"), step.bind("zebra-two")).dispatch()
    shown = [(job["arguments"], job["options"]) for job in cli.json("jobs")]
    assert shown == [({"token": HIDDEN}, {})] * 2


@sqlite
def test_jobs_in_the_outbox_and_the_callbacks_of_batches_keep_their_secrets(web, cli):
    @queuekit.job(name="pay")  # short, because the page shows only the start of a payload
    def pay(pin: Annotated[str, Secret]): ...

    call = pay.bind("zebra-77")
    web.backend.push(
        [outbox_rows.wrap(call.route.target.envelope("waiting", call.payload), "redis")]
    )
    assert cli.json("show", "waiting")["arguments"] == {"pin": HIDDEN}

    batch = queuekit.batch([pay.bind("yak")], then=call).dispatch()
    for id in ("waiting", batch.id):
        for page in (web.get("/confirm/cancel", id=id).html, web.get(f"/jobs/{id}").html):
            assert id in page and "zebra" not in page


@sqlite
def test_a_secret_in_the_query_of_a_url_is_on_no_page(web, app):
    url = "https://host/v1?api_key=zebra-77&page=2"
    failed = app.send("broken", {"max_attempts": 1}, message=url)
    finished = app.send("ignoring", text=url)
    app.drain(env={"QUEUE_HISTORY_ARGUMENTS": "full"})
    paths = ["/jobs", "/failures", "/confirm/forget-all?state=failed"]
    for path in (*paths, f"/jobs/{failed}", f"/jobs/{finished}", f"/confirm/forget?id={failed}"):
        page = web.get(path)
        assert f"api_key={HIDDEN}&page=2" in page.text and "zebra" not in page.html


def test_a_process_with_the_code_knows_the_marks_of_a_job_dispatched_without_it():
    @queuekit.job
    def pay(pin: Annotated[str, Secret]): ...

    job = Envelope("id", "default", pay.name, b'{"pin": "zebra-77"}')
    assert Secrets(job).scrub("refused zebra-77") == f"refused {HIDDEN}"
