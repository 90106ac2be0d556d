"""Which queues one write can change. Two main queues need not reach each other."""

from itertools import product

from queuekit.contracts import Backend, Conflicts, Result, Signal, Survey, Wait
from queuekit.contracts.queues import side_queue
from queuekit.testing.conformance.steps import (
    HOUR,
    QUEUE,
    block,
    counted,
    exhaust,
    hold,
    ids,
    job,
    limited,
    settle,
    take,
    take_all,
    try_settle,
)

_MAIN = [QUEUE, "mail", "Mail", "@outbox:redis", "a:b'%"]
_ALL = [*_MAIN, *map(side_queue, _MAIN)]


class SideQueues:
    def test_a_queue_reaches_itself_and_its_side_queue(self, backend: Backend) -> None:
        for queue in _MAIN:
            pairs = product([queue, side_queue(queue)], repeat=2)
            assert [backend.reaches(*pair) for pair in pairs] == [True] * 4

    def test_queues_that_reach_one_reach_each_other(self, backend: Backend) -> None:
        reached = {queue: {q for q in _ALL if backend.reaches(queue, q)} for queue in _ALL}
        for queue in _ALL:
            for other in reached[queue]:
                assert reached[other] == reached[queue]

    def test_a_settlement_changes_every_queue_that_it_reaches(self, backend: Backend) -> None:
        reached = [queue for queue in _ALL if backend.reaches(QUEUE, queue)]
        held = hold(backend, "a")
        backend.push([job("next", queue, wait=Wait()) for queue in reached])
        jobs = [job("new", queue) for queue in reached]
        signals = [Signal(queue, "next", "s") for queue in reached]
        before = counted(backend)
        absent = Signal(reached[-1], "unknown")
        assert try_settle(backend, [held], jobs=jobs, signals=[*signals, absent]).absent
        assert counted(backend) == before
        settle(backend, [held], jobs=jobs, signals=signals)
        assert counted(backend) == dict.fromkeys(reached, (2, 0, 0, 0))
        assert [queue for queue in _ALL if backend.reaches(QUEUE, queue)] == reached

    def test_a_side_queue_is_an_ordinary_queue(self, backend: Backend) -> None:
        side, group = side_queue(QUEUE), limited(concurrency=1)
        assert backend.push([job("a", q, key="fk", group=group) for q in (QUEUE, side)]) == {}
        backend.pause(QUEUE, None)
        assert backend.survey() == Survey({side: 0}, {QUEUE}, {})
        (held,) = exhaust(backend, queue=side).jobs
        assert held.queue == side
        backend.pause(QUEUE, 0)
        backend.pause(side, None)
        assert ids(take_all(backend)) == ["a"]
        settle(backend, [held])
        assert counted(backend) == {QUEUE: (0, 0, 1, 0)}

    def test_the_longest_name_has_a_side_queue(self, backend: Backend) -> None:
        queue = "q" * (180 - len(side_queue("")))
        settle(backend, [hold(backend, "a", queue=queue)], jobs=[job("b", side_queue(queue))])
        assert ids(take(backend, queue=side_queue(queue))) == ["b"]

    def test_results_and_history_are_kept_under_the_main_queue(self, backend: Backend) -> None:
        result = Result("a", b"1", HOUR, exclusive=True)
        settle(backend, queue=side_queue(QUEUE), results=[result], history=block(1))
        assert [each.queue for each in backend.read_results(["a"])] == [QUEUE]
        assert [each.queue for each in backend.list_history(5, queue=QUEUE)] == [QUEUE]
        assert try_settle(backend, results=[result]) == Conflicts(taken={"a"})
        assert backend.counts() == {}
