"""What is pushed comes back unchanged, and once."""

from random import Random

import pytest

from queuekit.contracts import BATCH_BYTES, BATCH_JOBS, Attempts, Backend, Outcome, Reserved
from queuekit.testing.conformance.steps import (
    ATTEMPTS,
    AWKWARD,
    EACH,
    FUTURE,
    HOUR,
    PAST,
    QUEUE,
    counted,
    eventually,
    hold,
    ids,
    job,
    listed,
    numbered,
    one_of_each,
    settle,
    snapshot,
    stamping,
    stored,
    take,
    token,
    try_settle,
)

PAYLOADS = {
    "empty": b"",
    "nul": b"\0a\0\0",
    "not-utf8": b"\xff\xfe\xc3(\xed\xa0\x80",
    "newlines": b"\n\r\na\nb\r\n ",
    "every-byte": bytes(range(256)),
    "mebibyte": Random(0).randbytes(1 << 20),
}
QUEUES = [
    "@outbox:redis",
    "a:b",
    "0",
    "100%_'\"\\*?[x]",
    "".join(chr(code) for code in range(33, 127) if chr(code) not in "{}").ljust(180, "q"),
]


class Pushing:
    def test_a_job_is_reserved_as_it_was_pushed(self, backend: Backend) -> None:
        backend.push([job("a", name="shop.bill", payload=b"{}", headers='{"timeout":5}')])
        assert backend.reserve(QUEUE, 10, "first", HOUR).jobs == [
            Reserved("a", QUEUE, "first", "shop.bill", b"{}", '{"timeout":5}', None)
        ]

    @pytest.mark.parametrize("payload", PAYLOADS.values(), ids=list(PAYLOADS))
    def test_payloads_are_kept_to_the_byte(self, backend: Backend, payload: bytes) -> None:
        held = hold(backend, "a", payload=payload)
        settle(backend, [], [Outcome(held, "fail", ATTEMPTS)])
        (browsed,) = backend.browse(QUEUE, "failed", 0, 1)
        for copy in held.payload, browsed.payload, stored(backend, "a").payload:
            assert type(copy) is bytes
            assert copy == payload

    @pytest.mark.parametrize(
        "text", [AWKWARD, "🦀" * 255, "007", "null"], ids=["awkward", "long", "digits", "null"]
    )
    def test_text_is_kept_exactly(self, backend: Backend, text: str) -> None:
        pushed, written = Attempts(1, 0, text, text), Attempts(2, 0, text[::-1], f"{text}\n{text}")
        held = hold(backend, "a", 0, name=text, headers=text, attempts=pushed)
        assert (held.name, held.headers, held.attempts) == (text, text, pushed)
        settle(backend, [], [Outcome(held, "keep", written)])
        found = stored(backend, "a")
        assert (found.name, found.headers, found.attempts) == (text, text, written)
        assert take(backend)[0].attempts == Attempts(3, 1, written.error, written.notes)

    def test_the_longest_values_fit(self, backend: Backend) -> None:
        id, attempts = "aZ09" * 16, Attempts(1_000_000, 100_000, "🦀" * 500, "n" * 10_000)
        backend.push([job(id, headers="h" * 10_000, attempts=attempts)])
        (held,) = backend.reserve(QUEUE, 1, "zA90" * 10, HOUR).jobs
        assert (held.id, held.headers, held.attempts) == (id, "h" * 10_000, attempts)
        settle(backend, [held])

    @pytest.mark.parametrize("queue", QUEUES, ids=[queue[:13] for queue in QUEUES])
    def test_any_printable_queue_name_works(self, backend: Backend, queue: str) -> None:
        held = hold(backend, "a", queue=queue)
        assert held.queue == stored(backend, "a").queue == queue
        assert counted(backend) == {queue: (0, 0, 1, 0)}
        assert set(backend.survey().waits) == {queue}
        assert backend.renew([held], HOUR) == set()
        settle(backend, [], [Outcome(held, "fail")])
        assert listed(backend, "failed", queue) == ["a"]
        assert backend.revive(queue, {"a": None}) == {"a"}
        backend.pause(queue, None)
        assert backend.survey().paused == {queue}
        assert backend.remove(queue, "ready", ["a"]) == {"a"}

    def test_queue_names_are_compared_exactly(self, backend: Backend) -> None:
        queues = ["mail", "Mail", "MAIL", "ma_l", "ma%", "mail:ready", "mail:"]
        backend.push([job(f"j{n}", queue) for n, queue in enumerate(queues)])
        assert counted(backend) == dict.fromkeys(queues, (1, 0, 0, 0))
        for n, queue in enumerate(queues):
            assert ids(take(backend, queue=queue)) == [f"j{n}"]
            backend.pause(queue, None)

    def test_ids_are_compared_exactly(self, backend: Backend) -> None:
        alike = ["ab", "AB", "1", "01", "1e0"]
        backend.push([job(id) for id in alike])
        assert [stored(backend, id).payload.decode() for id in alike] == alike
        assert sorted(ids(take(backend))) == sorted(alike)

    def test_a_stored_id_is_skipped_in_any_state(self, backend: Backend) -> None:
        leases = one_of_each(backend)
        before = snapshot(backend)
        backend.push([*(job(id, payload=b"again", priority=9) for id in EACH), job("new")])
        assert snapshot(backend) == before
        assert counted(backend) == {QUEUE: (4, 1, 1, 1, 1)}
        settle(backend, list(leases.values()))

    def test_a_large_push_can_be_repeated_with_more(self, backend: Backend) -> None:
        names = numbered(300)
        backend.push([job(id) for id in names[:200]])
        backend.push([job(id) for id in names])
        assert ids(take(backend)) == names

    def test_the_first_of_an_id_in_one_push_is_kept(self, backend: Backend) -> None:
        backend.push([job("a"), job("b"), job("a", payload=b"again", delay=HOUR), job("a")])
        assert [held.payload for held in take(backend)] == [b"a", b"b"]
        assert counted(backend) == {QUEUE: (0, 0, 2, 0)}

    def test_an_id_belongs_to_its_queue(self, backend: Backend) -> None:
        backend.push([job("a", "one", payload=b"1"), job("a", "two", payload=b"2")])
        assert [found.payload for found in snapshot(backend, ["a"])] == [b"1", b"2"]
        settle(backend, take(backend, queue="one"))
        assert counted(backend) == {"two": (1, 0, 0, 0)}

    def test_a_finished_id_starts_afresh(self, backend: Backend) -> None:
        settle(backend, [hold(backend, "a", priority=5, attempts=ATTEMPTS, headers="old")])
        held = hold(backend, "a", payload=b"again")
        assert (held.payload, held.headers, held.attempts) == (b"again", "", None)
        assert stored(backend, "a").priority == 0

    @pytest.mark.parametrize(("delay", "state"), [(0, "ready"), (HOUR, "delayed")])
    def test_a_delay_counts_from_now(self, backend: Backend, delay: float, state: str) -> None:
        with stamping(backend, "a", delay):
            backend.push([job("a", delay=delay)])
        assert stored(backend, "a").state == state
        assert len(take(backend)) == (state == "ready")

    @pytest.mark.parametrize("at", [0.0, PAST + 0.000001, PAST + 0.999999, FUTURE + 0.123457])
    def test_at_is_kept_to_the_microsecond_and_overrides_delay(
        self, backend: Backend, at: float
    ) -> None:
        backend.push([job("a", at=at, delay=HOUR)])
        found = stored(backend, "a")
        assert found.at == pytest.approx(at, rel=0, abs=5e-7)
        assert found.state == ("ready" if at < FUTURE else "delayed")

    def test_a_delayed_job_becomes_ready(self, backend: Backend) -> None:
        backend.push([job("a", delay=0.05)])
        (held,) = eventually(lambda: take(backend))
        assert (held.id, held.attempts) == ("a", None)

    def test_a_job_can_arrive_failed(self, backend: Backend) -> None:
        backend.push([job("a", failed=True, at=PAST, attempts=ATTEMPTS, priority=3)])
        found = stored(backend, "a")
        assert (found.state, found.at, found.attempts, found.priority) == (
            "failed",
            PAST,
            ATTEMPTS,
            3,
        )
        assert take(backend) == []

    def test_a_full_batch_of_mixed_jobs(self, backend: Backend) -> None:
        pick, queues = Random(1).choice, ["one", "two", "three"]
        jobs = [
            job(id, pick(queues), priority=pick([-100, -1, 0, 7, 100]), delay=pick([0, 0, HOUR]))
            for id in numbered(BATCH_JOBS)
        ]
        backend.push(jobs)
        held = []
        for queue in queues:
            own = [each for each in jobs if each.queue == queue]
            ready = sorted((each for each in own if not each.delay), key=lambda j: -j.priority)
            held += (taken := take(backend, queue=queue))
            assert ids(taken) == ids(ready)
            assert listed(backend, "delayed", queue) == ids(each for each in own if each.delay)
        assert backend.renew(held, HOUR) == set()
        for queue in queues:
            settle(backend, [each for each in held if each.queue == queue])
        assert ids(sorted(backend.find(ids(jobs)), key=lambda j: j.id)) == ids(
            each for each in jobs if each.delay
        )

    def test_a_full_batch_passes_through_every_operation(self, backend: Backend) -> None:
        batch = numbered(BATCH_JOBS)
        backend.push([job(id, payload=b"x" * 500) for id in batch])
        held = take(backend)
        assert ids(held) == batch
        assert backend.renew(held, HOUR) == set()
        settle(backend, [], [Outcome(each, "release", ATTEMPTS) for each in held])
        held = take(backend)
        assert ids(held) == batch
        settle(backend, [], [Outcome(each, "fail") for each in held])
        assert try_settle(backend, held).stale == set(batch)
        assert backend.revive(QUEUE, dict.fromkeys(batch)) == set(batch)
        assert listed(backend, "ready") == batch
        assert backend.remove(QUEUE, "ready", batch) == set(batch)
        assert counted(backend) == {}

    def test_the_largest_push_is_stored(self, backend: Backend) -> None:
        payloads = [b"\0" * BATCH_BYTES, b"\xff" * (BATCH_BYTES + 1)]
        backend.push([job("a", payload=payloads[0]), job("b", payload=payloads[1])])
        assert [take(backend, 1)[0].payload for _ in payloads] == payloads

    def test_large_jobs_come_a_few_at_a_time(self, backend: Backend) -> None:
        batch, size = numbered(16), BATCH_BYTES // 2
        for id in batch:
            backend.push([job(id, payload=b"x" * size)])
        page = listed(backend, "ready")
        assert page == batch[: len(page)]
        assert 0 < len(page) * size <= 4 * BATCH_BYTES
        taken: list[str] = []
        while len(taken) < len(batch):
            reservation = backend.reserve(QUEUE, BATCH_JOBS, token(), HOUR)
            assert 0 < len(reservation.jobs) * size <= 4 * BATCH_BYTES
            taken += ids(reservation.jobs)
            assert reservation.wait == 0 or taken == batch
        assert taken == batch

    def test_empty_batches_do_nothing(self, backend: Backend) -> None:
        one_of_each(backend)
        before = snapshot(backend)
        backend.push([])
        settle(backend)
        assert backend.renew([], HOUR) == set()
        assert backend.remove(QUEUE, "ready", []) == backend.revive(QUEUE, {}) == set()
        assert backend.find([]) == []
        assert snapshot(backend) == before
