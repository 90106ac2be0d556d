"""Blocks of history: listing, reading, replacing and trimming them."""

from random import Random

from queuekit.contracts import BATCH_BYTES, Backend, Block, BlockEntry, HistorySize
from queuekit.contracts.queues import side_queue
from queuekit.testing.conformance.steps import QUEUE, block, block_key, block_numbers, settle


def _store(backend: Backend, *blocks: Block, queue: str = QUEUE) -> None:
    for each in blocks:
        settle(backend, queue=queue, history=each)


def _store_in_turn(backend: Backend, numbers: list[int]) -> None:
    """Spread blocks over three queues."""
    for number in numbers:
        _store(backend, block(number), queue="xyz"[number % 3])


def _size(*numbers: int) -> HistorySize:
    oldest = block_key(min(numbers)) if numbers else ""
    return HistorySize(sum(block(number).size for number in numbers), oldest)


class HistoryBlocks:
    def test_an_empty_store_has_no_history(self, backend: Backend) -> None:
        assert backend.list_history(5) == backend.list_history(5, id="a", queue=QUEUE) == []
        assert backend.read_history([]) == {}
        assert backend.history_size() == backend.trim_history(block_key(9), 0) == HistorySize()

    def test_a_block_is_kept_to_the_byte(self, backend: Backend) -> None:
        random = Random(0).randbytes
        largest = Block("f" * 32, "0" * 64, "z" * 64, random(16 << 10), random(BATCH_BYTES))
        blocks = [largest, Block("0" * 32, "a", "a", b"", b"")]
        _store(backend, *blocks)
        entries = backend.list_history(5)
        assert entries == [
            BlockEntry(QUEUE, b.key, b.first_id, b.last_id, b.summary, b.size) for b in blocks
        ]
        data = backend.read_history(entries)
        assert data == {each.key: each.data for each in blocks}
        assert {type(entries[0].summary), *map(type, data.values())} == {bytes}
        assert backend.history_size() == HistorySize(sum(b.size for b in blocks), "0" * 32)
        assert backend.counts() == {}

    def test_blocks_of_all_queues_are_listed_newest_first(self, backend: Backend) -> None:
        _store_in_turn(backend, Random(0).sample(range(1, 21), 20))
        assert block_numbers(backend) == list(range(20, 0, -1))
        assert block_numbers(backend, 4) == [20, 19, 18, 17]
        assert block_numbers(backend, 4, before=block_key(17)) == [16, 15, 14, 13]
        assert block_numbers(backend, 4, before=block_key(3)) == [2, 1]
        assert block_numbers(backend, 3, before=block_key(17), queue="x") == [15, 12, 9]
        assert block_numbers(backend, queue="X") == []
        entries = backend.list_history(3)
        assert [entry.queue for entry in entries] == ["z", "y", "x"]
        assert backend.read_history(entries) == {block_key(n): block(n).data for n in (18, 19, 20)}

    def test_keys_that_differ_only_at_their_end_are_ordered(self, backend: Backend) -> None:
        numbers = [(1 << 127) + n for n in (16, 10, 9, 0)]
        _store_in_turn(backend, numbers)
        assert block_numbers(backend, before=block_key(numbers[0])) == numbers[1:]
        assert backend.trim_history(block_key(numbers[1]), 1 << 40) == _size(*numbers[:2])

    def test_blocks_are_found_by_their_range_of_ids(self, backend: Backend) -> None:
        ranges = [("b", "d"), ("c", "c"), ("A", "Z"), ("10", "9"), ("0", "z"), ("d0", "e")]
        for number, (first, last) in enumerate(ranges, 1):
            _store(backend, block(number, first, last), queue="xy"[number % 2])
        expected = {"b": [5, 1], "c": [5, 2, 1], "d": [5, 1], "d00": [6, 5], "C": [5, 3]}
        expected |= {"2": [5, 4], "1": [5], "a": [5], "z0": []}
        assert {id: block_numbers(backend, id=id) for id in expected} == expected
        assert block_numbers(backend, 1, id="c", before=block_key(5)) == [2]
        assert block_numbers(backend, id="c", queue="y") == [5, 1]

    def test_a_short_list_means_that_no_other_block_matches(self, backend: Backend) -> None:
        _store(backend, block(1, "a", "a"), *(block(n, "b", "b") for n in range(2, 150)))
        assert block_numbers(backend, 2, id="a") == [1]

    def test_blocks_can_be_replaced_by_one(self, backend: Backend) -> None:
        _store(backend, *(block(n, "a", "b") for n in range(1, 6)))
        old = backend.list_history(5)
        merged = block(3, "x", "y", size=50)
        assert backend.replace_history(QUEUE, [block_key(n) for n in (1, 2, 3)], merged) is True
        assert (block_numbers(backend, id="a"), block_numbers(backend, id="x")) == ([5, 4], [3])
        assert backend.read_history(old) == {b.key: b.data for b in (merged, block(4), block(5))}
        assert backend.history_size() == HistorySize(merged.size + _size(4, 5).bytes, merged.key)
        assert backend.replace_history(QUEUE, [merged.key], block(9)) is True
        assert backend.replace_history(QUEUE, [block_key(4)], None) is True
        assert (block_numbers(backend), backend.history_size()) == ([9, 5], _size(5, 9))

    def test_no_block_is_replaced_if_one_is_gone(self, backend: Backend) -> None:
        _store(backend, block(1), block(2))
        for new in block(1, size=50), block(9), None:
            assert backend.replace_history(QUEUE, [block_key(1), block_key(3)], new) is False
        assert (block_numbers(backend), backend.history_size()) == ([2, 1], _size(1, 2))
        assert backend.read_history(backend.list_history(5))[block_key(1)] == block(1).data

    def test_a_block_can_be_stored_in_place_of_none(self, backend: Backend) -> None:
        assert backend.replace_history("new", [], block(1)) is True
        assert (block_numbers(backend), backend.history_size()) == ([1], _size(1))

    def test_trimming_by_age_spans_the_queues(self, backend: Backend) -> None:
        _store_in_turn(backend, [5, 1, 4, 2, 3, 6])
        entries = backend.list_history(10)
        assert backend.trim_history("", 1 << 40) == _size(1, 2, 3, 4, 5, 6)
        assert backend.trim_history(block_key(5), 1 << 40) == _size(5, 6)
        assert (block_numbers(backend), backend.history_size()) == ([6, 5], _size(5, 6))
        assert set(backend.read_history(entries)) == {block_key(5), block_key(6)}

    def test_trimming_by_size_takes_the_oldest_of_any_queue(self, backend: Backend) -> None:
        _store_in_turn(backend, [7, 1, 4, 2, 3, 6, 9])
        _store(backend, block(8), queue=side_queue("x"))
        assert backend.trim_history(block_key(2), _size(6, 7, 8, 9).bytes) == _size(6, 7, 8, 9)
        assert backend.trim_history("", _size(7, 8, 9).bytes - 1) == _size(8, 9)
        assert block_numbers(backend) == [9, 8]
        assert backend.trim_history("", 0) == backend.history_size() == HistorySize()
        _store_in_turn(backend, [1])
        assert backend.history_size() == _size(1)
