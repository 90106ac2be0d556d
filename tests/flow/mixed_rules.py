"""The documented rules, each checked against what was dispatched and what ran."""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import pairwise

import queuekit


@dataclass
class Sent:
    kind: str
    key: str
    n: int
    """Counts the dispatches, in the order of their commits."""
    failures: int
    producer: int
    """The producers on the old and on the new store count as two."""
    at: float
    expires: float | None
    handle: queuekit.Handle
    is_committed: bool = True
    cancelled_at: float | None = None


@dataclass
class Evidence:
    jobs: object
    """The module `mixed_jobs`."""
    sent: list[Sent] = field(default_factory=list)
    runs: list[dict] = field(default_factory=list)
    """In the order in which they began. `time` is when each one ended."""
    without_workers: tuple[float, float] = (0, 0)

    def runs_of(self, sent):
        return [run for run in self.runs if run["n"] == sent.n]

    def committed(self, *kinds):
        return [each for each in self.sent if each.is_committed and each.kind in kinds]

    def runs_by(self, fact, *kinds):
        grouped = defaultdict(list)
        for run in self.runs:
            if run["kind"] in kinds:
                grouped[run[fact]].append(run)
        return grouped.values()


def most_at_once(runs):
    return max(sum(r["began"] <= each["began"] < r["time"] for r in runs) for each in runs)


def a_rolled_back_job_never_runs(seen):
    assert not [each for each in seen.sent if not each.is_committed and seen.runs_of(each)]


def each_job_ends_as_its_runs_say(seen):
    for each in seen.committed("plain", "ordered", "pair", "rated", "unique_pair"):
        info, runs = queuekit.find(each.handle.id).info(), seen.runs_of(each)
        if each.cancelled_at:
            assert info.state == "cancelled", (each, info)
        elif each.expires and not runs:
            assert info.state == "expired", (each, info)
        else:
            succeeds = each.failures < seen.jobs.ATTEMPTS
            expected = [True] * each.failures + [False] * succeeds
            assert [run["failed"] for run in runs] == expected, (each, runs)
            assert info.state == ("succeeded" if succeeds else "failed"), (each, info)
            assert len(info.attempts) == len(runs), (each, info)


def no_retry_starts_after_a_cancellation(seen):
    """Only the run that a worker had already taken can."""
    for each in seen.sent:
        if each.cancelled_at:
            assert sum(run["began"] > each.cancelled_at for run in seen.runs_of(each)) <= 1, each


def a_job_that_expired_unstarted_never_starts(seen):
    began, ended = seen.without_workers
    for each in seen.sent:
        if each.expires and began < each.at and each.at + each.expires + 0.1 < ended:
            assert not seen.runs_of(each), each


def a_unique_dispatch_is_followed_by_a_run(seen):
    for each in seen.committed("unique"):
        own = [run for run in seen.runs if (run["kind"], run["key"]) == (each.kind, each.key)]
        assert any(run["began"] > each.at for run in own), each


def a_held_key_has_one_job_at_a_time(seen):
    """A job that is moved to a store where its key is held goes on without it."""
    stores = {each.n: each.handle.connection for each in seen.committed("held")}
    for runs in seen.runs_by("key", "held"):
        ids = [run["id"] for run in runs if stores[run["n"]] == run["store"]]
        turns = [id for id, after in pairwise([*ids, None]) if id != after]
        assert len(turns) == len(set(turns)), runs
        assert not ids or most_at_once([run for run in runs if run["id"] in ids]) == 1, runs


def the_later_debounced_dispatch_wins(seen):
    last = {each.key: each.n for each in seen.committed("debounced")}
    assert len(seen.runs_by("key", "debounced")) == len(last)
    for runs in seen.runs_by("key", "debounced"):
        order = [run["n"] for run in runs]
        assert order == sorted(order), runs
        assert order[-1] == last[runs[0]["key"]], runs
        assert most_at_once(runs) == 1, runs


def an_ordered_group_keeps_each_producers_order(seen):
    producers = {each.n: each.producer for each in seen.sent}
    for runs in seen.runs_by("key", "ordered"):
        assert most_at_once(runs) == 1, runs
        for producer in set(producers.values()):
            order = [run["n"] for run in runs if producers[run["n"]] == producer]
            assert order == sorted(order), runs


def a_group_keeps_its_concurrency(seen):
    for runs in seen.runs_by("key", "pair", "unique_pair"):
        assert most_at_once(runs) <= seen.jobs.PAIR, runs


def a_store_keeps_a_rate(seen):
    for runs in seen.runs_by("store", "rated"):
        for first, one_too_many in zip(runs, runs[seen.jobs.RATE :], strict=False):
            assert one_too_many["began"] - first["began"] >= seen.jobs.RATE_SECONDS, runs


RULES = (
    a_rolled_back_job_never_runs,
    each_job_ends_as_its_runs_say,
    no_retry_starts_after_a_cancellation,
    a_job_that_expired_unstarted_never_starts,
    a_unique_dispatch_is_followed_by_a_run,
    a_held_key_has_one_job_at_a_time,
    the_later_debounced_dispatch_wins,
    an_ordered_group_keeps_each_producers_order,
    a_group_keeps_its_concurrency,
    a_store_keeps_a_rate,
)
