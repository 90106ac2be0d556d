import random
from itertools import islice
from unittest.mock import Mock

import pytest
from msgspec.structs import replace

from queuekit.contracts import Block, retry
from queuekit.history import reading, upkeep
from queuekit.ids import derived_id
from tests.history.conftest import START, Writer, job


def merge(history, span=3600):
    while not upkeep.merge(history.store, 0, history.now + 1, span):
        pass


def damage(history, entry, part):
    data = history.store.read_history([entry])[entry.key]
    block = Block(entry.key, entry.first_id, entry.last_id, entry.summary, data)
    spoilt = replace(block, **{part: getattr(block, part)[:-1] + b"!"})
    assert history.store.replace_history(entry.queue, [entry.key], spoilt)


def test_merging_and_forgetting_change_no_other_record(backend):
    history = Writer(backend)
    for n in range(40):
        each = job({"n": n}, name=f"shop.{n % 3}", queue=("mail", "default")[n % 2])
        if n % 5 == 0:
            each.attempts = retry.after_failure(each, retry.Rules(), 0, f"Error {n}").attempts
        history.finish(each, state=("succeeded", "cancelled")[n % 7 == 0], returned=n % 14 != 0)
    before, reach = list(history.walk()), history.reader.reaches_back_to()
    merge(history)
    assert len(history.blocks()) == 3
    assert list(history.walk()) == before
    assert history.reader.reaches_back_to() == reach
    for gone in (before.pop(), before.pop(20), before.pop(0)):
        assert upkeep.forget(history.store, gone.id) == gone.queue
        assert upkeep.forget(history.store, gone.id) is None
    assert list(history.walk()) == before


def test_a_merge_cannot_bring_a_forgotten_record_back(history, monkeypatch):
    ids = [history.finish(job(), job())[0] for _ in range(3)]

    def forget_first(*arguments):
        monkeypatch.undo()
        upkeep.forget(history.store, ids[2])
        return history.store.replace_history(*arguments)

    monkeypatch.setattr(history.store, "replace_history", forget_first)
    merge(history)
    assert history.reader.find(ids[2]) is None
    assert len(list(history.walk())) == 5


@pytest.mark.parametrize("seed", range(30))
def test_a_reader_misses_nothing_while_blocks_are_merged(history, monkeypatch, seed):
    chance = random.Random(seed)
    monkeypatch.setattr(reading, "_LISTED_AT_ONCE", chance.randint(2, 9))
    ids = [history.finish(job(queue=chance.choice("abc")))[0] for _ in range(60)]
    walk, seen = history.walk(), []
    while some := list(islice(walk, chance.randint(1, 8))):
        seen += [record.id for record in some]
        # As in a worker, the newest blocks are too recent to be merged into.
        upkeep.merge(history.store, 0, START + chance.uniform(0, 0.05), chance.uniform(0, 0.02))
    assert seen == ids[::-1]


def test_finding_an_id_among_spread_ids_reads_few_blocks(history):
    ids = [derived_id(n) for n in range(5000)]
    for start in range(0, 5000, 100):
        history.finish(*(job(id=id) for id in ids[start : start + 100]))
    history.store.read_history = Mock(wraps=history.store.read_history)
    assert history.reader.find(ids[0]).id == ids[0]
    assert sum(len(call.args[0]) for call in history.store.read_history.call_args_list) <= 2


def test_damage_affects_only_its_own_block_and_is_reported(history, caplog):
    ids = [history.finish(job())[0] for _ in range(7)]
    entries = history.blocks()[::-1]
    damage(history, entries[3], "data")
    damage(history, entries[6], "summary")
    merge(history)
    assert entries[3].key in caplog.text
    assert len(history.blocks()) == 5
    assert [id for id in ids if not history.reader.find(id)] == [ids[3]]
    assert len(list(history.walk())) == 6
    (report,) = history.reader.damaged.values()
    assert ids[3] in report and "damaged" in report


def test_the_oldest_records_go_first_by_age_and_by_size():
    history = Writer(seconds=100, bytes="64KiB")
    old, new = history.finish(job()), history.finish(job(), after=60)
    upkeep.trim(history.store, history.settings, history.now + 50)
    assert not history.reader.find(*old)
    assert history.reader.reaches_back_to() == history.reader.find(*new).finished
    ids = [history.finish(job())[0] for _ in range(300)]
    assert upkeep.trim(history.store, history.settings, history.now).bytes <= 1 << 16
    left = [record.id for record in history.walk()]
    assert 150 < len(left) < 300 and left == ids[::-1][: len(left)]
    assert upkeep.trim(history.store, Writer(seconds=0).settings, history.now).bytes == 0


def test_rounds_of_merging_take_turns_and_come_to_rest(history):
    def merge_after(seconds):
        history.now += seconds
        return upkeep.merge_if_due(history.store, history.settings, history.now)

    for _ in range(3):
        for _ in range(10):
            history.finish(job())
        assert not merge_after(6)
    assert len(history.blocks()) == 4
    history.finish(job()), history.finish(job())
    assert merge_after(3) and len(history.blocks()) == 6
    assert not merge_after(300) and len(history.blocks()) == 2
    history.store.write_records = Mock()
    assert not merge_after(60)
    history.store.write_records.assert_not_called()


def test_a_merged_block_spans_a_hundredth_of_the_history_at_most():
    history = Writer(seconds=1000)
    for _ in range(41):
        history.finish(job(), after=1.1)
    upkeep.merge_if_due(history.store, history.settings, history.now + 5)
    assert len(history.blocks()) == 5
