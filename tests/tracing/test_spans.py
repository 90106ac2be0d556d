import asyncio
import json
from contextlib import suppress

import pytest
from opentelemetry import baggage, context, trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from sqlalchemy import create_engine

import queuekit
from queuekit import Release, batch, chain, current_batch, current_job, job
from queuekit.dispatch.handle import store_of


@pytest.fixture
def spans(monkeypatch):
    exporter, provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)  # it can be set only once
    return lambda word="": [s for s in exporter.get_finished_spans() if s.name.startswith(word)]


@pytest.fixture
def send():
    @job(name="send", queue="mail")
    def send(id: int = 0):
        with trace.get_tracer("shop").start_as_current_span("smtp"):
            return baggage.get_baggage("tenant")

    return send


def test_without_a_provider_a_job_carries_nothing(fake_queue, send):
    assert store_of(None).find([send.dispatch().id])[0].headers == ""


def test_a_trace_goes_from_the_request_through_a_transaction_to_the_handler(
    fake_queue, spans, send
):
    engine, token = create_engine("sqlite://"), context.attach(baggage.set_baggage("tenant", "a"))
    with engine.begin(), trace.get_tracer("shop").start_as_current_span("request"):
        handle = send.dispatch(42)
    context.detach(token)
    engine.dispose()
    assert fake_queue.run()[0].value == "a"

    sent, request, smtp, processed = spans()
    assert [each.parent.span_id for each in (smtp, processed, sent)] == [
        each.context.span_id for each in (processed, sent, request)
    ]
    assert [link.context.span_id for link in processed.links] == [sent.context.span_id]
    for span, operation, kind in (sent, "send", "PRODUCER"), (processed, "process", "CONSUMER"):
        assert (span.name, span.kind.name) == (f"{operation} mail", kind)
        assert dict(span.attributes).items() >= {
            ("messaging.system", "queuekit"),
            ("messaging.operation.name", operation),
            ("messaging.operation.type", operation),
            ("messaging.destination.name", "mail"),
            ("messaging.message.id", handle.id),
            ("messaging.queuekit.job.name", "send"),
        }


def test_a_bulk_dispatch_has_one_span(fake_queue, spans, send):
    calls = [send.bind(1), send.options(queue="other", max_attempts=1).bind(2)]
    asyncio.run(queuekit.adispatch_many(calls))
    fake_queue.run()
    [sent] = spans("send")
    assert (sent.name, sent.attributes["messaging.batch.message_count"]) == ("send", 2)
    assert [each.parent.span_id for each in spans("process")] == [sent.context.span_id] * 2


def test_each_attempt_has_a_span_whose_error_shows_no_secret(fake_queue, spans, send):
    @job(max_attempts=2, on_failure=send)
    async def log_in(password: str):
        raise Release() if current_job().attempt == 1 else ValueError(f"wrong: {password}")

    log_in.dispatch("open " + "sesame")
    fake_queue.drain(allow_errors=True)
    runs = spans("process")
    assert [each.status.description for each in runs] == [
        None,
        *["ValueError: wrong: [hidden]"] * 2,
        None,
    ]
    assert [each.attributes["messaging.queuekit.job.attempt"] for each in runs] == [1, 2, 3, 1]
    assert runs[1].attributes["error.type"] == "ValueError"
    assert "open sesame" not in "".join(each.to_json() for each in runs)
    assert {each.parent.span_id for each in runs} == {spans("send")[0].context.span_id}


def test_a_workflow_is_one_trace(fake_queue, spans, send):
    @job
    def split():
        current_batch().add([send.bind()])

    chain(send.bind(), batch([split.bind()], then=send.bind()), send.bind()).dispatch()
    fake_queue.run()
    assert len(spans("process")) == 5
    assert len({each.context.trace_id for each in spans()}) == 1


def test_a_dispatch_that_fails_says_so(spans, send, root):
    queuekit.configure(database_url=f"sqlite:///{root}/missing/jobs.db")
    with suppress(queuekit.QueueError):
        send.dispatch()
    [sent] = spans()
    assert not sent.status.is_ok
    assert sent.attributes["error.type"].startswith("queuekit.errors.")


@pytest.mark.stores("sqlite")
def test_a_worker_exports_its_spans_before_it_exits(project, spans, send):
    project.write(
        "jobs.py",
        """
        from opentelemetry import trace
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter
        from queuekit import job, on

        @on("process_start")
        def set_up():
            provider = TracerProvider()
            provider.add_span_processor(BatchSpanProcessor(ConsoleSpanExporter(out=open("s", "w"))))
            trace.set_tracer_provider(provider)

        @job(name="send")
        def send(): ...
        """,
    )
    queuekit.configure(**project.env)
    send.dispatch()
    project.cli("work", "--processes=1", "--stop-when-empty")
    exported = json.loads((project.path / "s").read_text())
    assert int(exported["parent_id"], 16) == spans()[0].context.span_id
