"""The sync connection, and what is refused before anything is stored."""

import asyncio

import pytest

import queuekit
from queuekit import PREVIOUS, InvalidJob, JobFailed, QueueError, batch, chain
from queuekit.dispatch import inline
from tests.workflows.conftest import callbacks, names


@pytest.fixture
def project(make_project):
    return make_project()


@pytest.fixture
def flows(project, load):
    queuekit.configure(connection="sync")
    inline.shared_store.cache_clear()
    return load(project)


@pytest.mark.parametrize("awaited", [False, True])
def test_a_workflow_runs_inline(project, flows, awaited):
    members = [flows.atree.bind("t"), flows.fails.bind("bad"), flows.amark.bind("b")]
    fan = batch(members, **callbacks(flows), allow_failures=True)
    flow = chain(flows.mark.bind("a"), fan, flows.ainvoices.bind())
    handle = asyncio.run(flow.adispatch()) if awaited else flow.dispatch()
    assert handle.result(0) == {"a": flows.INVOICE}
    assert handle.steps[1].progress() == (6, 5, 1, 0)
    ran = names(project)
    assert ran[:3] + ran[-2:] == ["a", "bad", "b", "then", "finally"]
    assert sorted(ran[3:-2]) == ["catch", "ta", "tb", "ttwice", "ttwice"]


def test_inline_a_failure_ends_a_chain_and_a_cancel_a_batch(project, flows):
    with pytest.raises(ValueError, match="bad went wrong"):
        chain(flows.fails.bind("bad"), flows.mark.bind("never")).dispatch()
    members = [flows.cancels_batch.bind(), flows.mark.bind("never")]
    handle = batch(members, **callbacks(flows)).dispatch()
    assert (handle.status(), names(project)) == ("cancelled", ["bad", "finally"])
    with pytest.raises(JobFailed, match="cannot be kept"):
        flows.unkeepable.dispatch().result()


def test_a_wrong_workflow_is_refused_with_the_remedy(project, flows):
    mark = flows.mark.bind("never")
    taker = flows.echo.bind(PREVIOUS)
    elsewhere = mark.options(connection="database")
    cases = {
        "1 to 1,000 steps": chain,
        r"made with \.bind": lambda: batch([flows.mark]),
        r"write chain\(\*steps": lambda: chain([mark, mark]),
        "takes a list": lambda: batch(mark),
        "unique or debounced": lambda: chain(flows.unique.bind(1)),
        "share one connection": lambda: batch([mark], then=elsewhere).dispatch(),
        "takes PREVIOUS, and no step comes before it": lambda: batch([taker]).dispatch(),
        "no step comes": lambda: batch([mark], finally_=chain(taker, mark)).dispatch(),
        "Put it after": taker.dispatch,
        "or make it the `then`": lambda: queuekit.dispatch_many([taker]),
        "whole argument": lambda: flows.echo.bind([PREVIOUS]),
        "differ in transaction": lambda: (
            chain(mark.options(after_commit=False), mark).options(transaction=object()).dispatch()
        ),
    }
    for message, case in cases.items():
        with pytest.raises(InvalidJob, match=message):
            case()
    with pytest.raises(QueueError, match="outside a batch"):
        queuekit.current_batch()
    assert not names(project)
