"""The group scheduler's decisions, without a store or a clock."""

from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from queuekit.contracts.grouping import Limits
from queuekit.contracts.scheduling import NOTHING, UNKNOWN, Group, Scheduler


def reserve(scheduler, groups, ranks, limit):
    """Returns the group's number and the rank of each job that is taken."""
    ready = {
        number: [(number, rank, 0, f"{number} {rank}", 1) for rank in sorted(own)]
        for number, own in ranks.items()
    }
    for group in groups:
        scheduler.add(group)
    taken = []
    while shares := scheduler.share_out(limit - len(taken)):
        for group, share in shares:
            ids = scheduler.take(group, ready[group.number][: share + 1], share)
            del ready[group.number][: len(ids)]
            taken += [tuple(map(int, id.split())) for id in ids]
    return taken


@settings(derandomize=True, database=None, deadline=None)
@given(
    st.dictionaries(
        st.integers(1, 6),
        st.tuples(st.lists(st.integers(-1, 1), max_size=8), st.integers(0, 4), st.integers(0, 2)),
    ),
    st.integers(1, 30),
)
def test_a_reserve_takes_the_most_urgent_jobs_that_the_limits_allow(drawn, limit):
    groups = [Group(n, Limits(slots), UNKNOWN) for n, (_, slots, _) in drawn.items()]
    busy = {n: used for n, (_, _, used) in drawn.items()}
    allowed = [
        (n, rank)
        for n, (own, slots, used) in drawn.items()
        for rank in sorted(own)[: max(slots - used, 0) if slots else None]
    ]
    ranks = {n: own for n, (own, _, _) in drawn.items()}
    taken = reserve(Scheduler(0, 0, lambda: busy), groups, ranks, limit)
    assert [rank for _, rank in taken] == sorted(rank for _, rank in allowed)[:limit]
    assert Counter(taken) <= Counter(allowed)


def test_no_group_passes_those_that_were_not_loaded():
    groups = [Group(n, rank=0, turn=n) for n in (1, 2, 9)]
    scheduler = Scheduler(0, 9, dict, horizon=(0, 2))
    assert reserve(scheduler, groups, dict.fromkeys((1, 2, 9), (0,) * 9), 10) == [
        *[(1, 0)] * 5,
        *[(2, 0)] * 5,
    ]
    assert [group.turn for group in groups] == [10, 11, 9]
    assert set(scheduler.changed) == {1, 2}


def test_a_group_rests_until_its_rate_allows_more_and_counts_no_slots():
    def count_busy():
        raise AssertionError("A rate needs no count of slots, which costs a query.")

    limited = Group(1, Limits(rate=2, rate_seconds=60), rank=0)
    emptied = Group(2, rank=0)
    taken = reserve(Scheduler(100, 0, count_busy), [limited, emptied], {1: [0] * 5, 2: [0]}, 10)
    assert taken == [(1, 0), (1, 0), (2, 0)]
    assert (limited.turn, limited.rank, limited.until) == (None, 0, 160)
    assert (emptied.turn, emptied.rank) == (None, NOTHING)
