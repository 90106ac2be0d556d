"""The conformance suite passes on every backend, and fails on broken ones."""

import subprocess
import sys
from contextlib import closing

import pytest
from msgspec.structs import replace

from queuekit.contracts import ConnectionSettings, Envelope, History
from queuekit.testing import MemoryBackend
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
    def _held(self, lease):
        return self._jobs.get((lease.queue, lease.id))


class IgnoresPriority(MemoryBackend):
    def push(self, jobs):
        super().push([replace(job, priority=0) for job in jobs])


class FoldsCase(MemoryBackend):
    def push(self, jobs):
        super().push([replace(job, queue=job.queue.lower()) for job in jobs])


class ReleasesToTheBack(MemoryBackend):
    def settle(self, done, outcomes=()):
        return super().settle(done, [replace(each, delay=each.delay or 0) for each in outcomes])


class ForgetsCrashes(MemoryBackend):
    def reclaim(self, queue, prefix, *, crashed):
        return super().reclaim(queue, prefix, crashed=False)


@pytest.mark.parametrize(
    ("broken", "test", "arguments"),
    [
        (IgnoresTokens, "test_a_stale_token_changes_nothing", ["reserved-again"]),
        (IgnoresPriority, "test_priority_then_time_then_id", []),
        (FoldsCase, "test_queue_names_are_compared_exactly", []),
        (ReleasesToTheBack, "test_a_release_gives_a_job_its_old_place", []),
        (ForgetsCrashes, "test_reclaim_takes_back_the_tokens_with_a_prefix", [True]),
        (IgnoresTokens, "test_random_operations_match_the_model", []),
    ],
)
def test_the_suite_catches_a_broken_backend(broken, test, arguments):
    # Only an assert that pytest has rewritten shows what it compared.
    with pytest.raises(AssertionError, match=r"assert .* == "):
        getattr(BackendConformance(), test)(broken(), *arguments)


def test_the_memory_backend_follows_the_clock_that_it_is_given():
    now = 100.0
    backend = MemoryBackend(lambda: now)
    backend.push([Envelope("a", "default", "shop.ship", b"", delay=10)])
    assert backend.reserve("default", 1, "t1", 30).wait == 10
    now = 110.0
    assert backend.reserve("default", 1, "t2", 30).jobs[0].history is None
    now = 139.0
    assert backend.reserve("default", 1, "t3", 30).jobs == []
    now = 140.0
    assert backend.reserve("default", 1, "t4", 30).jobs[0].history == History(1, 1)


def test_the_memory_backend_needs_no_test_library():
    code = "import sys, queuekit.testing.memory; print({'pytest', 'hypothesis'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
