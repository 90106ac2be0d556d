"""Signals are stored with their job, until they are consumed or the job is deleted."""

from functools import partial

from queuekit.contracts import (
    BATCH_BYTES,
    BATCH_JOBS,
    Backend,
    Outcome,
    Page,
    Signal,
    Signalled,
    Wait,
)
from queuekit.contracts.batching import chunks
from queuekit.testing.conformance.keys import ENDINGS
from queuekit.testing.conformance.steps import (
    ATTEMPTS,
    EACH,
    HOUR,
    QUEUE,
    hold,
    job,
    listed,
    numbered,
    one_of_each,
    pages,
    send,
    settle,
    signals_of,
    snapshot,
    states,
    stored,
    take,
)


class Signals:
    def test_a_job_in_any_state_stores_a_signal(self, backend: Backend) -> None:
        leases = one_of_each(backend)
        before = snapshot(backend)
        signals = [Signal(QUEUE, id, "s", id.encode(), 0) for id in sorted(EACH)]
        assert backend.signal(signals) == Signalled(set(), {})
        assert signals_of(backend, *EACH) == signals
        assert snapshot(backend) == before
        assert backend.renew(list(leases.values()), HOUR) == set()

    def test_a_signal_without_a_name_does_nothing_to_other_jobs(self, backend: Backend) -> None:
        one_of_each(backend)
        others = [id for id in EACH if id != "waiting"]
        before = snapshot(backend, others)
        assert backend.signal([Signal(QUEUE, id) for id in EACH]) == Signalled(set(), {})
        assert (snapshot(backend, others), signals_of(backend, *EACH)) == (before, [])

    def test_signals_are_kept_exactly(self, backend: Backend) -> None:
        names = ["s", "S", "0", "00", "a:b", "%_*{x}'\"\\|,", "n" * 180, "n" * 179 + "x"]
        values = [b"", b"\0", bytes(range(256)), b" 1 2\n3\r\n"] * 2
        weights = [0, 1, 7, 1_000_000] * 2
        signals = [Signal(QUEUE, "a", *each) for each in zip(names, values, weights, strict=True)]
        backend.push([job("a"), job("A"), job("a", "other")])
        backend.signal(signals)
        found = signals_of(backend, "a", "A", "a", "unknown")
        assert found == sorted(signals, key=lambda each: each.name)
        assert {type(each.value) for each in found} == {bytes}
        assert signals_of(backend, "A") == signals_of(backend, "a", queue="other") == []

    def test_the_first_signal_of_a_name_is_kept(self, backend: Backend) -> None:
        backend.push([job("a", wait=Wait(2))])
        first = Signal(QUEUE, "a", "s", b"first")
        backend.signal([first, Signal(QUEUE, "a", "s", b"second")])
        send(backend, "a", "s", value=b"third", weight=5)
        settle(backend, signals=[first])
        assert (signals_of(backend, "a"), stored(backend, "a").state) == ([first], "waiting")

    def test_an_absent_job_loses_only_its_own_signals(self, backend: Backend) -> None:
        backend.push([job("a", wait=Wait()), job("b", "other", wait=Wait())])
        targets = [(QUEUE, "x", "s"), (QUEUE, "a", "s"), ("empty", "y", ""), ("other", "b", "")]
        assert backend.signal([Signal(*each) for each in targets]) == Signalled({"x", "y"}, {})
        backend.push([job("x", wait=Wait())])
        assert states(backend, "abx") == {"a": "ready", "b": "ready", "x": "waiting"}
        assert signals_of(backend, "x") == []

    def test_a_consumed_signal_weighs_nothing_and_can_come_again(self, backend: Backend) -> None:
        backend.push([job("a", wait=Wait(5)), job("b")])
        backend.signal([Signal(QUEUE, id, name, b"old", 2) for id in "ab" for name in "st"])
        for _ in range(2):
            settle(backend, consumed=[("a", "s"), ("a", "S"), ("a", "s"), ("unknown", "s")])
        found = [(each.id, each.name) for each in signals_of(backend, "a", "b")]
        assert found == [("a", "t"), ("b", "s"), ("b", "t")]
        send(backend, "a", "s", value=b"new", weight=2)
        assert (signals_of(backend, "a")[0].value, stored(backend, "a").state) == (
            b"new",
            "waiting",
        )
        send(backend, "a", "u")
        assert stored(backend, "a").state == "ready"

    def test_signals_last_until_their_job_is_deleted(self, backend: Backend) -> None:
        for name, end in ENDINGS.items():
            held = hold(backend, "a", queue=name)
            send(backend, "a", "s", name)
            end(backend, held)
            kept = name in ("failed", "replaced")
            assert signals_of(backend, "a", queue=name) == [Signal(name, "a", "s")] * kept, name
            backend.remove(name, "failed", ["a"])
            backend.push([job("a", name, wait=Wait())])
            assert signals_of(backend, "a", queue=name) == [], name
            assert listed(backend, "waiting", name) == ["a"], name

    def test_signals_outlast_retries_and_revivals(self, backend: Backend) -> None:
        backend.push([job("a", wait=Wait())])
        send(backend, "a", "s")
        take(backend, seconds=0)
        settle(backend, [], [Outcome(take(backend)[0], "release", ATTEMPTS, 0)])
        settle(backend, [], [Outcome(take(backend)[0], "fail")])
        backend.revive(QUEUE, {"a": None})
        (held,) = take(backend)
        assert signals_of(backend, "a") == [Signal(QUEUE, "a", "s")]
        settle(backend, [held])
        assert signals_of(backend, "a") == []

    def test_signals_that_fit_in_a_batch_come_in_the_first_page(self, backend: Backend) -> None:
        backend.push([job(id) for id in "abc"])
        names, value = numbered((BATCH_JOBS - 1) // 3), b"x" * (BATCH_BYTES // BATCH_JOBS // 2)
        signals = [Signal(QUEUE, id, name, value) for id in "abc" for name in names]
        backend.signal(signals)
        page = backend.read_signals(QUEUE, ["a", "b", "c"])
        assert (len(page.items), page.cursor) == (len(signals), None)
        assert set(page.items) == set(signals)
        assert backend.read_signals(QUEUE, []) == Page([], None)

    def test_many_signals_come_in_pages(self, backend: Backend) -> None:
        backend.push([job(id) for id in "abc"])
        signals = [Signal(QUEUE, "b", name) for name in numbered(3 * BATCH_JOBS)]
        signals += [Signal(QUEUE, id, "s") for id in "ac"]
        for some in chunks(signals):
            backend.signal(some)
        found = pages(partial(backend.read_signals, QUEUE, ["c", "b", "a"]))
        assert max(map(len, found)) <= 2 * BATCH_JOBS
        assert set().union(*found) == set(signals)

    def test_large_signals_come_a_few_at_a_time(self, backend: Backend) -> None:
        backend.push([job("a")])
        for name in numbered(10):
            send(backend, "a", name, value=b"x" * (BATCH_BYTES // 2))
        found = pages(partial(backend.read_signals, QUEUE, ["a"]))
        assert max(map(len, found)) <= 8
        assert {each.name for page in found for each in page} == set(numbered(10))
