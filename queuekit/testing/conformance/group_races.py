"""Keys, limits and conditional writes hold while many threads use a backend at once."""

import threading
import time
from collections.abc import Callable
from functools import partial
from itertools import chain

import pytest

from queuekit.contracts import Attempts, Backend, Conflicts, Outcome, Reserved, Write
from queuekit.testing.conformance.keys import MODES
from queuekit.testing.conformance.steps import (
    HOUR,
    PATIENCE,
    QUEUE,
    exhaust,
    ids,
    job,
    limited,
    listed,
    numbered,
    race,
    settle,
    take,
    take_all,
    together,
    try_settle,
)


def _work(backend: Backend, threads: int, run: Callable[[Reserved], bool], goal: int) -> None:
    """Reserve whenever a survey says so, until `run` has returned True so many times."""
    finished: list[bool] = []
    over, deadline = threading.Event(), time.monotonic() + PATIENCE

    def loop() -> None:
        try:
            while len(finished) < goal and not over.is_set():
                assert time.monotonic() < deadline, f"Stuck after {len(finished)} jobs."
                held = take(backend, 2) if backend.survey().waits.get(QUEUE) == 0 else []
                finished.extend(filter(None, map(run, held)))
                over.wait(0 if held else 0.01)
        finally:
            over.set()

    together([loop] * threads)


class GroupRaces:
    @pytest.mark.parametrize("mode", MODES)
    def test_racing_pushes_store_a_key_once(self, backend: Backend, mode: str) -> None:
        names = numbered(10)
        for turn in "ab":  # The second round finds the keys that the first has freed.
            batches = [
                [job(f"{turn}{n}{name}", key=mode + name) for name in names] for n in range(8)
            ]
            answers = together(
                [partial(backend.push, b[:: n % 2 or -1]) for n, b in enumerate(batches)]
            )
            holders = {id[2:]: id for id in listed(backend, "ready") if id[0] == turn}
            losers = set(ids(chain(*batches))) - set(holders.values())
            assert len(losers) == 7 * len(names)
            assert dict(chain(*map(dict.items, answers))) == {id: holders[id[2:]] for id in losers}
            held = take(backend)
            settle(backend, [] if mode == "s" else held)

    def test_a_debounced_push_that_races_a_reserve_still_runs(self, backend: Backend) -> None:
        for id in numbered(10):
            group = "g" * (int(id[-1]) % 2)
            backend.push([job(id, key="dk", group=group)])
            push = partial(backend.push, [job("x" + id, key="dk", group=group, payload=b"last")])
            duplicates, held = race(push, partial(take, backend))
            settle(backend, held)
            settle(backend, later := take_all(backend))
            payloads = [each.payload for each in held + later]
            assert payloads == ([b"last"] if duplicates else [id.encode(), b"last"])

    def test_a_push_that_races_an_ending_is_stored_or_a_duplicate(self, backend: Backend) -> None:
        for id in numbered(10):
            backend.push([job(id, key="f" + id)])
            finish = partial(settle, backend, take(backend))
            duplicates, _ = race(partial(backend.push, [job("x" + id, key="f" + id)]), finish)
            third = backend.push([job("y" + id, key="f" + id)])
            assert third == ({} if duplicates else {"y" + id: "x" + id})
            settle(backend, take(backend))

    def test_sixteen_threads_get_no_more_than_the_limits_allow(self, backend: Backend) -> None:
        groups = [limited("one", concurrency=1), limited("rate", rate=3, rate_seconds=HOUR)]

        def join(id: str) -> list[Reserved]:
            backend.push([job(f"{id}g{n}", group=group) for n, group in enumerate(groups)])
            return take(backend, 2)

        held = [*chain(*together([partial(join, id) for id in numbered(16)])), *take_all(backend)]
        assert sorted(each.group for each in held) == [groups[0], *[groups[1]] * 3]

    def test_slots_and_order_hold_while_sixteen_threads_work(self, backend: Backend) -> None:
        groups = [limited("two", concurrency=2), limited("ordered", concurrency=1, ordered=1)]
        batch = numbered(12)
        backend.push([job(f"{id}g{n}", group=g) for id in batch for n, g in enumerate(groups)])
        slots = {groups[0]: threading.Semaphore(2), groups[1]: threading.Semaphore(1)}
        order: list[str] = []

        def run(held: Reserved) -> bool:
            assert slots[held.group].acquire(blocking=False), "Too many run at once."
            order.extend([held.id[:-2]] * (held.group == groups[1]))
            assert backend.renew([held], HOUR) == set()
            slots[held.group].release()
            retry = Outcome(held, "release", Attempts(1), 0.002 * (int(held.id[-3]) % 2))
            if held.attempts:
                settle(backend, [held])
            else:
                settle(backend, [], [retry])
            return bool(held.attempts)

        _work(backend, 16, run, 2 * len(batch))
        assert order == sorted(batch * 2)
        assert exhaust(backend).wait is None

    def test_a_failure_frees_its_slot_and_counts_in_one_step(self, backend: Backend) -> None:
        groups = [limited(id, concurrency=1, errors=1, errors_seconds=HOUR) for id in numbered(15)]
        backend.push([job(f"a{n}", group=group) for n, group in enumerate(groups)])
        for held in take_all(backend):
            backend.push([job("b" + held.id, group=held.group)])
            fail = partial(try_settle, backend, [], [Outcome(held, "fail", failure=True)])
            assert race(fail, partial(take, backend)) == (Conflicts(), [])
        assert take_all(backend) == []

    def test_conditional_writes_lose_no_update(self, backend: Backend) -> None:
        def add(step: int) -> None:
            written = False
            while not written:
                found = backend.read_records("count", ["a"]).get("a")
                old = found.value if found else None
                writes = [
                    Write("count", key, b"%d" % (int(old or 0) + 1), HOUR, old) for key in "ab"
                ]
                written = backend.write_records(writes[::step])

        for _ in range(3):
            together([partial(add, step) for step in (1, -1) * 4])
        assert [each.value for each in backend.read_records("count").values()] == [b"24", b"24"]
