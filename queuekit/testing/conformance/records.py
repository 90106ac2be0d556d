"""Small values beside the jobs."""

import time
from contextlib import closing
from functools import partial

from queuekit.contracts import BATCH_JOBS, COMMAND, Backend, Write
from queuekit.contracts.batching import chunks
from queuekit.testing.conformance.steps import (
    HOUR,
    SKEW,
    about,
    eventually,
    hears,
    numbered,
    pages,
    scanned,
)


def _values(backend: Backend, kind: str = "worker") -> dict[str, bytes]:
    return {key: record.value for key, record in backend.read_records(kind).items()}


class Records:
    def test_values_are_kept_to_the_byte(self, backend: Backend) -> None:
        values = {"empty": b"", "bytes": bytes(range(256)), "lines": b" 1 2\n3\r\n"}
        assert _values(backend) == {}
        for key, value in values.items():
            backend.write_record("worker", key, value, None)
        assert _values(backend) == values
        assert all(type(value) is bytes for value in _values(backend).values())

    def test_kinds_and_keys_are_compared_exactly(self, backend: Backend) -> None:
        names = ["a", "A", "a ", "a:a", "%", "_", "{b} '\"\\*", "k" * 180, "k" * 179 + "x"]
        for name in names:
            backend.write_record("worker", name, name.encode(), HOUR)
            backend.write_record(name, name, name.encode(), HOUR)
        assert _values(backend) == {name: name.encode() for name in names}
        for name in names:
            assert _values(backend, name) == {name: name.encode()}

    def test_zero_seconds_deletes_one_record(self, backend: Backend) -> None:
        for kind, key in ("worker", "a"), ("worker", "b"), ("other", "a"):
            backend.write_record(kind, key, b"x", None)
        backend.write_record("worker", "a", b"x", 0)
        backend.write_record("worker", "unknown", b"x", 0)
        assert (_values(backend), _values(backend, "other")) == ({"b": b"x"}, {"a": b"x"})

    def test_a_write_replaces_the_value_and_the_lifetime(self, backend: Backend) -> None:
        for key, first, second in ("ever", 0.05, None), ("hour", 0.05, HOUR), ("brief", None, 0.1):
            backend.write_record("worker", key, b"first", first)
            backend.write_record("worker", key, b"second", second)
        eventually(lambda: "brief" not in _values(backend))
        assert _values(backend) == {"ever": b"second", "hour": b"second"}

    def test_age_counts_from_the_last_write(self, backend: Backend) -> None:
        start = time.monotonic()
        for key in "again", "once":
            backend.write_record("worker", key, b"x", HOUR)
        eventually(lambda: backend.read_records("worker")["once"].age > 0.02)
        backend.write_record("worker", "again", b"x", HOUR)
        records = backend.read_records("worker")
        assert 0 <= records["again"].age < records["once"].age <= time.monotonic() - start + SKEW

    def test_a_survey_carries_the_commands(self, backend: Backend) -> None:
        backend.write_record(COMMAND, "restart", b"\xff1", None)
        backend.write_record(COMMAND, "brief", b"2", 0.01)
        backend.write_record("worker", "a", b"3", None)
        eventually(lambda: "brief" not in _values(backend, COMMAND))
        assert backend.survey().commands == {"restart": b"\xff1"}
        assert backend.counts() == {}

    def test_a_command_wakes_watchers(self, backend: Backend) -> None:
        with closing(backend.watch()) as watcher:
            backend.write_record(COMMAND, "restart", b"1", None)
            assert hears(watcher, "no such queue")

    def test_some_records_can_be_read_alone(self, backend: Backend) -> None:
        names = ["a", "A", "a ", "b c", "%", "{b} '\"\\*"]
        writes = [Write("worker", name, name.encode(), HOUR) for name in names]
        assert backend.write_records([*writes, Write("other", "x", b"", None)]) is True
        for keys in [], ["a"], ["a ", "x", "a "], names[2:]:
            found = {key: each.value for key, each in backend.read_records("worker", keys).items()}
            assert found == {key: key.encode() for key in keys if key in names}

    def test_writes_happen_only_if_all_is_as_expected(self, backend: Backend) -> None:
        before = {"a": b"1", "empty": b"", "doomed": b"x"}
        backend.write_records([Write("worker", key, value, None) for key, value in before.items()])

        def write(key: str, expect: bytes | None) -> bool:
            return backend.write_records(
                [
                    Write("other", "new", b"new", HOUR, None),
                    Write("worker", "doomed", b"", 0, b"x"),
                    Write("worker", "free", b"free", None),
                    Write("worker", key, b"2", None, expect),
                ]
            )

        wrong = ("a", None), ("a", b""), ("a", b"1 "), ("empty", None), ("missing", b"")
        assert [write(*each) for each in wrong] == [False] * len(wrong)
        assert (_values(backend), _values(backend, "other")) == (before, {})
        assert write("empty", b"") is True
        assert _values(backend) == {"a": b"1", "empty": b"2", "free": b"free"}
        assert _values(backend, "other") == {"new": b"new"}

    def test_an_expired_record_is_missing(self, backend: Backend) -> None:
        backend.write_record("worker", "a", b"1", 0.01)
        eventually(lambda: not backend.read_records("worker", ["a"]))
        assert backend.write_records([Write("worker", "a", b"2", None, b"1")]) is False
        assert backend.write_records([Write("worker", "a", b"3", None, None)]) is True
        assert _values(backend) == {"a": b"3"}

    def test_a_large_kind_is_scanned_in_pages(self, backend: Backend) -> None:
        assert scanned(partial(backend.scan_records, "worker")) == []
        keys = [*numbered(3 * BATCH_JOBS), "a b", "{b} '\"\\*"]
        for some in chunks(keys):
            backend.write_records([Write("worker", key, key.encode(), HOUR) for key in some])
        backend.write_records([Write("Worker", "a", b"", None), Write("worker", "b", b"", 0.01)])
        eventually(lambda: not backend.read_records("worker", ["b"]))
        found = pages(partial(backend.scan_records, "worker"))
        assert max(map(len, found)) <= 2 * BATCH_JOBS
        records = {key: record for page in found for key, record in page}
        assert {key: each.value for key, each in records.items()} == {k: k.encode() for k in keys}
        assert all(about(each.age, 0) for each in records.values())
