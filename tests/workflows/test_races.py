"""Interleavings that random ones seldom hit, each made to happen."""

import pytest

from queuekit import PREVIOUS, OutcomeUnknown, batch, chain, current_batch, job
from queuekit.contracts import BATCH_JOBS, Signal
from queuekit.contracts.reports import Page
from queuekit.contracts.retry import Rules
from queuekit.contracts.workflow import Link
from queuekit.execution import finish
from queuekit.execution.in_process import InProcess
from queuekit.lifecycle import side_jobs
from queuekit.lifecycle.batch_state import ends_signal
from queuekit.lifecycle.settler import Settler

SIDE = "@side:default"


class Worker:
    """Runs one job at a time, from the queue that the test names."""

    def __init__(self, store):
        self.store, self.ran = store, []

        @job
        def step(name: str, given=None, adds: bool = False):
            if adds:
                current_batch().add([chain(step.bind("added"), step.bind("after added"))])
            self.ran.append(name if given is None else (name, given))
            return name

        self.step = step

    def work(self, queue="default"):
        finish(InProcess(None, Rules(), Settler(self.store)).work(queue, blocking=True))

    def drain(self):
        while waits := self.store.survey().waits:
            self.work(min(waits))
        assert self.store.counts() == {}


@pytest.fixture
def worker(memory):
    return Worker(memory)


def lose_reply(number):
    if number == 1:
        raise OutcomeUnknown("The reply was lost.")


@pytest.mark.parametrize("progress", [*range(4), "all"])
def test_a_workflow_that_is_resent_under_way_is_not_stored_again(memory, worker, progress):
    step, memory.after = worker.step, lose_reply
    members = batch([step.bind("b"), step.bind("c")], then=step.bind("then"))
    with pytest.raises(OutcomeUnknown) as error:
        chain(step.bind("a"), members).dispatch()
    if progress == "all":
        worker.drain()
    for queue in ["default", SIDE, "default"][: 0 if progress == "all" else progress]:
        worker.work(queue)
    error.value.resend()
    worker.drain()
    assert worker.ran == ["a", "b", "c", "then"]


def test_a_workflow_that_never_arrived_is_stored_by_a_resend(memory, worker):
    memory.before = lose_reply
    with pytest.raises(OutcomeUnknown) as error:
        chain(worker.step.bind("a"), batch([worker.step.bind("b")])).dispatch()
    error.value.resend()
    worker.drain()
    assert worker.ran == ["a", "b"]


def test_added_members_do_not_start_if_the_batch_is_cancelled_while_it_runs(memory, worker):
    handle = batch([worker.step.bind("adder", adds=True)]).dispatch()
    worker.work()
    held = memory.reserve(SIDE, 1, "held", 60).jobs
    assert handle.cancel()
    signal = memory.signal

    def signal_and_work(signals):
        answer = signal(signals)
        worker.work()
        return answer

    memory.signal = signal_and_work
    side_jobs.run(Settler(memory), held)
    worker.drain()
    assert (worker.ran, handle.status()) == (["adder"], "cancelled")


def test_a_batch_does_not_end_on_a_scan_that_missed_an_addition(memory, worker):
    step = worker.step
    handle = batch([step.bind("adder", adds=True)], then=step.bind("then")).dispatch()
    memory.signal([Signal(SIDE, handle.id)])
    read = memory.read_signals

    def read_by_name(queue, ids, cursor=""):
        """The adder runs between two pages, after the scan has passed its addition's name."""
        if not cursor:
            return Page([each for each in read(queue, ids).items if each.name < "b"], "b")
        if not worker.ran:
            worker.work()
        return Page([each for each in read(queue, ids).items if each.name >= "b"], None)

    memory.read_signals = read_by_name
    worker.work(SIDE)
    worker.drain()
    assert worker.ran == ["adder", "added", "after added", "then"]


def test_a_batch_reads_the_value_for_its_members_however_many_signals_it_has(memory, worker):
    step = worker.step
    handle = chain(step.bind("a"), batch([step.bind("b", PREVIOUS)])).dispatch()
    worker.work()
    # A first run that was killed while it started many members would leave their ends like this.
    memory.signal([ends_signal(Link(SIDE, handle.id), []) for _ in range(BATCH_JOBS)])
    worker.drain()
    assert worker.ran == ["a", ("b", "a")]
