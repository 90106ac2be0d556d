"""Results outlive their jobs for a set time."""

from queuekit.contracts import BATCH_BYTES, BATCH_JOBS, Backend, Conflicts, KeptResult, Page, Result
from queuekit.contracts.batching import chunks
from queuekit.testing.conformance.steps import (
    HOUR,
    QUEUE,
    about,
    block_key,
    eventually,
    exhaust,
    hold,
    numbered,
    pages,
    results_of,
    scanned,
    settle,
    try_settle,
)


def keep(backend: Backend, *results: Result, queue: str = QUEUE) -> None:
    settle(backend, queue=queue, results=results)


def _free_expired(backend: Backend) -> None:
    assert any(backend.expire_results() is False for _ in range(100)), "It never says it is done."


class KeptResults:
    def test_results_are_kept_to_the_byte(self, backend: Backend) -> None:
        values = {
            "a": b"",
            "A": bytes(range(256)),
            "1": b" 1 2\n3\r\n",
            "01": b"\0",
            "z" * 64: b"z",
        }
        assert backend.read_results(list(values)) == backend.read_results([]) == []
        keep(backend, *(Result(id, value, HOUR) for id, value in values.items()))
        found = backend.read_results([*values, "unknown"])
        assert sorted((each.id, each.value) for each in found) == sorted(values.items())
        for each in found:
            assert (each.queue, type(each.value)) == (QUEUE, bytes)
            assert about(each.seconds, HOUR)
        assert (backend.counts(), backend.find(["a"])) == ({}, [])

    def test_a_result_belongs_to_its_queue(self, backend: Backend) -> None:
        for queue in "qQ":
            keep(backend, Result("a", queue.encode(), HOUR, exclusive=True), queue=queue)
        found = sorted((each.queue, each.value) for each in backend.read_results(["a"]))
        assert found == [("Q", b"Q"), ("q", b"q")]
        assert [results_of(backend, "a", queue=q) for q in "qx"] == [{"a": b"q"}, {}]
        keep(backend, Result("a", b"", 0), Result("unknown", b"", 0), queue="q")
        assert results_of(backend, "a", "unknown") == {"a": b"Q"}

    def test_a_result_outlives_its_job_and_its_queue(self, backend: Backend) -> None:
        settle(backend, [hold(backend, "a")], results=[Result("a", b"1", HOUR)])
        settle(backend, [hold(backend, "a")])
        assert exhaust(backend).wait is None
        assert (backend.survey().waits, backend.counts()) == ({}, {})
        backend.trim_history(block_key(9), 0)
        assert results_of(backend, "a") == {"a": b"1"}
        assert [each.id for each in scanned(backend.scan_results)] == ["a"]

    def test_a_write_replaces_the_value_and_the_lifetime(self, backend: Backend) -> None:
        keep(backend, Result("long", b"first", 0.05), Result("brief", b"first", HOUR))
        keep(backend, Result("long", b"second", HOUR), Result("brief", b"second", 0.1))
        eventually(lambda: not backend.read_results(["brief"]))
        assert [each.id for each in scanned(backend.scan_results)] == ["long"]
        _free_expired(backend)
        assert results_of(backend, "long", "brief") == {"long": b"second"}

    def test_an_exclusive_result_is_written_once(self, backend: Backend) -> None:
        keep(backend, Result("a", b"", HOUR, exclusive=True))
        again = [Result("a", b"2", HOUR, exclusive=True), Result("b", b"2", HOUR, exclusive=True)]
        assert try_settle(backend, results=again) == Conflicts(taken={"a"})
        assert results_of(backend, "a", "b") == {"a": b""}
        keep(backend, Result("a", b"3", HOUR))
        assert results_of(backend, "a") == {"a": b"3"}
        keep(backend, Result("a", b"", 0))
        keep(backend, *again)
        assert results_of(backend, "a", "b") == {"a": b"2", "b": b"2"}

    def test_an_expired_result_is_no_conflict(self, backend: Backend) -> None:
        keep(backend, Result("a", b"1", 0.01, exclusive=True))
        eventually(lambda: not backend.read_results(["a"], QUEUE))
        keep(backend, Result("a", b"2", HOUR, exclusive=True))
        _free_expired(backend)
        assert results_of(backend, "a") == {"a": b"2"}

    def test_results_are_scanned_in_pages(self, backend: Backend) -> None:
        assert scanned(backend.scan_results) == []
        batch = numbered(3 * BATCH_JOBS)
        for some in chunks(batch):
            keep(backend, *(Result(id, id.encode(), HOUR) for id in some))
        keep(backend, Result(batch[0], b"other", HOUR), queue="other")
        found = pages(backend.scan_results)
        assert max(map(len, found)) <= 2 * BATCH_JOBS
        expected = {(QUEUE, id, id.encode()) for id in batch} | {("other", batch[0], b"other")}
        assert {(r.queue, r.id, r.value) for page in found for r in page} == expected
        assert all(about(each.seconds, HOUR) for page in found for each in page)

    def test_a_scan_of_large_results_survives_their_deletion(self, backend: Backend) -> None:
        for id in numbered(10):
            keep(backend, Result(id, b"x" * (BATCH_BYTES // 2), HOUR))

        def take_page(cursor: str) -> Page[KeptResult]:
            page = backend.scan_results(cursor)
            keep(backend, *{Result(each.id, b"", 0) for each in page.items})
            return page

        found = pages(take_page)
        assert max(map(len, found)) <= 8
        assert {each.id for page in found for each in page} == set(numbered(10))
