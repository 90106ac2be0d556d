"""The conformance suite passes on every backend, and fails on broken ones."""

import subprocess
import sys
from contextlib import closing

import pytest
from msgspec import UNSET
from msgspec.structs import replace

from queuekit.contracts import Attempts, ConnectionSettings, Envelope, grouping
from queuekit.memory import MemoryBackend
from queuekit.testing.conformance import BackendConformance


class TestMemory(BackendConformance):
    @pytest.fixture
    def backend(self):
        return MemoryBackend()


@pytest.mark.stores("all")
class TestStores(BackendConformance):
    @pytest.fixture
    def backend(self, store):
        if store.kind == "redis":
            from queuekit_redis import RedisBackend as Backend
        else:
            from queuekit_sql import SqlBackend as Backend
        env = dict(store.env)
        if store.kind == "mysql":  # PyMySQL would load the machine's certificates at each connect
            env["DATABASE_URL"] += "?ssl_disabled=true"
        with closing(Backend.from_settings(ConnectionSettings(env))) as backend:
            yield backend


class IgnoresTokens(MemoryBackend):
    def _queue(self, name, now):
        queue = super()._queue(name, now)
        queue.held = lambda id, token: queue.jobs.get(id)
        return queue


class IgnoresPriority(MemoryBackend):
    def push(self, jobs):
        return super().push([replace(job, priority=0) for job in jobs])


class FoldsCase(MemoryBackend):
    def push(self, jobs):
        return super().push([replace(job, queue=job.queue.lower()) for job in jobs])


class ReleasesToTheBack(MemoryBackend):
    def settle(self, settlement):
        outcomes = [replace(each, delay=each.delay or 0) for each in settlement.outcomes]
        return super().settle(replace(settlement, outcomes=outcomes))


class ForgetsCrashes(MemoryBackend):
    def reclaim(self, queue, prefix, *, crashed):
        return super().reclaim(queue, prefix, crashed=False)


class Rewrites(MemoryBackend):
    """Applies its `changes` to each job on the way in."""

    def push(self, jobs):
        return super().push([replace(job, **self.changes(job)) for job in jobs])


class FreesKeysAtTheStart(Rewrites):
    def changes(self, job):
        return {"key": job.key and "s" + job.key[1:]}


class IgnoresLimits(Rewrites):
    def changes(self, job):
        return {"group": grouping.group_name(job.group)}


class IgnoresOrder(Rewrites):
    def changes(self, job):
        return {"group": job.group.removesuffix(" 1") + " 0" if job.group else ""}


class TakesNoTurns(MemoryBackend):
    def reserve(self, queue, *args):
        self._queues[queue].groups._turns.clear()
        return super().reserve(queue, *args)


class ForgetsErrors(MemoryBackend):
    def settle(self, settlement):
        outcomes = [replace(each, failure=False) for each in settlement.outcomes]
        return super().settle(replace(settlement, outcomes=outcomes))


class ForgetsIdleGroups(MemoryBackend):
    def reserve(self, queue, *args):
        if not self.counts():
            self._queues[queue].groups._usage.clear()
        return super().reserve(queue, *args)


class NeverRests(MemoryBackend):
    def reserve(self, *args):
        return replace(super().reserve(*args), wait=0)


class IgnoresExpectations(MemoryBackend):
    def write_records(self, writes):
        return super().write_records([replace(write, expect=UNSET) for write in writes])


@pytest.mark.parametrize(
    ("broken", "test", "arguments"),
    [
        (IgnoresTokens, "test_a_stale_token_changes_nothing", ["reserved-again"]),
        (IgnoresPriority, "test_priority_then_time_then_id", []),
        (FoldsCase, "test_queue_names_are_compared_exactly", []),
        (ReleasesToTheBack, "test_a_release_gives_a_job_its_old_place", []),
        (ForgetsCrashes, "test_reclaim_takes_back_the_tokens_with_a_prefix", [True]),
        (IgnoresTokens, "test_random_operations_match_the_model", []),
        (FreesKeysAtTheStart, "test_a_key_can_be_held_until_the_job_is_finished", []),
        (IgnoresLimits, "test_sixteen_threads_get_no_more_than_the_limits_allow", []),
        (IgnoresLimits, "test_a_rate_is_a_sliding_window", []),
        (IgnoresOrder, "test_a_retry_holds_back_an_ordered_job_that_comes_later", []),
        (TakesNoTurns, "test_groups_take_turns_with_the_jobs_without_one", []),
        (IgnoresTokens, "test_a_late_holder_frees_no_slot", []),
        (ForgetsErrors, "test_a_failure_frees_its_slot_and_counts_in_one_step", []),
        (ForgetsErrors, "test_random_keys_and_groups_match_the_model", []),
        (ForgetsIdleGroups, "test_a_rate_counts_every_reserve_and_outlives_the_jobs", []),
        (NeverRests, "test_a_full_group_holds_back_only_its_own_jobs", []),
        (IgnoresExpectations, "test_writes_happen_only_if_all_is_as_expected", []),
    ],
)
def test_the_suite_catches_a_broken_backend(broken, test, arguments):
    # Only an assert that pytest has rewritten shows what it compared.
    with pytest.raises(AssertionError, match=r"assert .* [=<]= "):
        getattr(BackendConformance(), test)(broken(), *arguments)


def test_the_memory_backend_follows_the_clock_that_it_is_given():
    now = 100.0
    backend = MemoryBackend(lambda: now)
    backend.push([Envelope("a", "default", "shop.ship", b"", delay=10)])
    assert backend.reserve("default", 1, "t1", 30).wait == 10
    now = 110.0
    assert backend.reserve("default", 1, "t2", 30).jobs[0].attempts is None
    now = 139.0
    assert backend.reserve("default", 1, "t3", 30).jobs == []
    now = 140.0
    assert backend.reserve("default", 1, "t4", 30).jobs[0].attempts == Attempts(1, 1)


def test_the_memory_backend_needs_no_test_library():
    code = "import sys, queuekit.memory; print({'pytest', 'hypothesis'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
