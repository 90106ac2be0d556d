"""A settlement stays whole, and no signal or cancellation is lost, when calls race."""

from collections.abc import Callable
from functools import partial
from itertools import chain

import pytest

from queuekit.contracts import Backend, Conflicts, Outcome, Reserved, Result, Signal, Wait
from queuekit.contracts.queues import side_queue
from queuekit.testing.conformance.cancelling import cancel
from queuekit.testing.conformance.steps import (
    HOUR,
    QUEUE,
    STATES,
    block,
    block_numbers,
    counted,
    eventually,
    hold,
    ids,
    job,
    listed,
    numbered,
    race,
    results_of,
    settle,
    signals_of,
    take,
    take_all,
    together,
    try_settle,
)

_SIDE = side_queue(QUEUE)
_ROUNDS = numbered(12)


def _only_winner(answers: list[Conflicts], conflicts: Conflicts) -> int:
    """The index of the one settlement that was made, while each other had these conflicts."""
    assert [each for each in answers if each] == [conflicts] * (len(answers) - 1)
    return answers.index(Conflicts())


class SettlementRaces:
    @pytest.mark.parametrize("expired", [False, True], ids=["new", "expired"])
    def test_one_settlement_wins_an_exclusive_result(self, backend: Backend, expired: bool) -> None:
        if expired:
            settle(backend, results=[Result(id, b"old", 0.01) for id in _ROUNDS])
            eventually(lambda: not backend.read_results(_ROUNDS))

        def claim(id: str, n: int) -> Conflicts:
            result = Result(id, b"%d" % n, HOUR, exclusive=True)
            queue = [QUEUE, _SIDE][n % 2]
            return try_settle(backend, queue=queue, results=[result], jobs=[job(f"{id}n{n}")])

        for id in _ROUNDS:
            answers = together([partial(claim, id, n) for n in range(4)])
            winner = _only_winner(answers, Conflicts(taken={id}))
            assert results_of(backend, id) == {id: b"%d" % winner}
            assert ids(take(backend)) == [f"{id}n{winner}"]

    def test_one_of_two_settlements_removes_the_same_jobs(self, backend: Backend) -> None:
        for id in _ROUNDS:
            batch = [id + letter for letter in "abc"]
            backend.push([job(each, wait=Wait()) for each in batch])
            calls = [
                partial(try_settle, backend, removed=batch[::step], jobs=[job(f"{id}n{n}")])
                for n, step in enumerate((1, -1))
            ]
            winner = _only_winner(together(calls), Conflicts(stale=set(batch)))
            assert ids(take(backend)) == [f"{id}n{winner}"]
        assert listed(backend, "waiting") == []

    def test_a_settlement_removes_a_job_or_a_reserve_gets_it(self, backend: Backend) -> None:
        for id in _ROUNDS:
            backend.push([job(id)])
            remove = partial(try_settle, backend, removed=[id], results=[Result(id, b"", HOUR)])
            conflicts, held = race(remove, partial(take, backend))
            assert conflicts == Conflicts(stale=set(ids(held)))
            assert len(backend.find([id])) == len(held) == 1 - len(backend.read_results([id]))

    @pytest.mark.parametrize("sender", ["signal", "settlement"])
    def test_a_signal_that_races_the_start_of_a_wait_ends_it(
        self, backend: Backend, sender: str
    ) -> None:
        for id in _ROUNDS:
            wait = partial(settle, backend, [], [Outcome(hold(backend, id), "wait", wait=Wait())])
            signals = [Signal(QUEUE, id, "s")]
            senders: dict[str, Callable[[], object]] = {
                "signal": partial(backend.signal, signals),
                "settlement": partial(settle, backend, queue=_SIDE, signals=signals),
            }
            race(wait, senders[sender])
            assert ids(take(backend)) == [id]

    def test_racing_signals_each_count_once(self, backend: Backend) -> None:
        for id in _ROUNDS[:5]:
            backend.push([job(id + "all", wait=Wait(4)), job(id + "more", wait=Wait(5))])
            signals = [[Signal(QUEUE, id + t, name) for t in ("all", "more")] for name in "stuv"]
            together(
                [partial(backend.signal, each[::step]) for each in signals for step in (1, -1)]
            )
            assert ids(take(backend)) == [id + "all"]

    def test_a_signal_that_races_its_jobs_deletion_is_not_left(self, backend: Backend) -> None:
        for id in _ROUNDS:
            finish = partial(settle, backend, [hold(backend, id)])
            race(finish, partial(backend.signal, [Signal(QUEUE, id, "s")]))
            backend.push([job(id, wait=Wait())])
        assert (signals_of(backend, *_ROUNDS), listed(backend, "ready")) == ([], [])

    def test_jobs_that_signal_each_other_end_without_an_error(self, backend: Backend) -> None:
        for id in _ROUNDS:
            pair = hold(backend, id + "a"), hold(backend, id + "b", queue=_SIDE)
            calls = [
                partial(try_settle, backend, [own], signals=[Signal(other.queue, other.id, "s")])
                for own, other in (pair, pair[::-1])
            ]
            answers = together(calls)
            winner = answers.index(Conflicts())
            assert answers[1 - winner] == Conflicts(absent={pair[winner].id})
            assert ids(backend.find(ids(pair))) == [pair[1 - winner].id]

    def test_a_job_that_counts_its_signals_misses_none(self, backend: Backend) -> None:
        """This is how a batch counts the endings of its members."""
        members = numbered(40)
        backend.push([job("batch", _SIDE, wait=Wait()), *map(job, members)])
        seen: list[str] = []

        def finish(own: list[Reserved]) -> None:
            for held in own:
                settle(backend, [held], signals=[Signal(_SIDE, "batch", held.id)])

        def count() -> None:
            while len(seen) < len(members):
                (held,) = eventually(lambda: take(backend, queue=_SIDE))
                names = [each.name for each in signals_of(backend, "batch", queue=_SIDE)]
                assert names, "It woke without a signal."
                consumed = [("batch", name) for name in names]
                settle(backend, [], [Outcome(held, "wait", wait=Wait())], consumed=consumed)
                seen.extend(names)

        leases = take_all(backend)
        workers: list[Callable[[], None]] = [partial(finish, leases[n::4]) for n in range(4)]
        together([count, *workers])
        assert sorted(seen) == members
        assert counted(backend) == {_SIDE: (0, 0, 0, 0, 1)}

    def test_jobs_that_wake_together_take_a_key_once(self, backend: Backend) -> None:
        for id in _ROUNDS:
            batch = [id + letter for letter in "abcd"]
            backend.push([job(each, key="f" + id, wait=Wait()) for each in batch])
            answers = together([partial(backend.signal, [Signal(QUEUE, each)]) for each in batch])
            (holder,) = ids(backend.find(batch))
            duplicates = dict(chain(*(each.duplicates.items() for each in answers)))
            assert duplicates == {each: holder for each in batch if each != holder}

    def test_a_job_is_cancelled_or_finished_but_not_both(self, backend: Backend) -> None:
        for id in _ROUNDS:
            held = hold(backend, id)
            follower = [job(id, _SIDE)] if int(id[-1]) % 2 else []
            finish = partial(try_settle, backend, [held], jobs=follower)
            marked, conflicts = race(partial(backend.cancel, QUEUE, [id], STATES), finish)
            assert conflicts == Conflicts(cancelled=set(ids(marked)))
            left = [each.queue for each in backend.find([id])]
            assert left == ([QUEUE] if marked else [each.queue for each in follower])

    def test_a_cancellation_that_races_a_reserve_reaches_the_holder(self, backend: Backend) -> None:
        for id in _ROUNDS:
            backend.push([job(id)])
            mark = partial(backend.cancel, QUEUE, [id], STATES)
            marked, held = race(mark, partial(take, backend))
            (lease,) = held or take(backend)  # A reserve may pass over a row that is locked.
            assert lease.cancelled == (marked[0].state == "ready")
            assert id in backend.survey().cancelled
            assert try_settle(backend, [lease]).cancelled == (set() if lease.cancelled else {id})

    def test_a_push_that_races_the_end_of_a_cancelled_holder_runs(self, backend: Backend) -> None:
        for id in _ROUNDS:
            held = cancel(backend, hold(backend, id, key="f" + id))
            push = partial(backend.push, [job("x" + id, key="f" + id)])
            assert race(push, partial(settle, backend, [held])) == ({}, None)
            assert ids(take(backend)) == ["x" + id]

    def test_one_of_two_replacements_takes_the_same_blocks(self, backend: Backend) -> None:
        for start in range(0, 50, 10):
            old = [block(start), block(start + 1)]
            for each in old:
                settle(backend, history=each)
            new = [block(start + 2), block(start + 3)]
            keys = [each.key for each in old]
            answers = together([partial(backend.replace_history, QUEUE, keys, b) for b in new])
            assert sorted(answers) == [False, True]
            assert block_numbers(backend, 1) == [start + 2 + answers.index(True)]
        entries = backend.list_history(20)
        assert (len(entries), backend.history_size().bytes) == (5, sum(e.size for e in entries))
