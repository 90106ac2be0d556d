"""The conformance suite passes on every backend, and fails on broken ones."""

import subprocess
import sys
from contextlib import closing

import pytest

from queuekit.contracts import (
    Attempts,
    Conflicts,
    ConnectionSettings,
    Envelope,
    Settlement,
    Signal,
    Wait,
)
from queuekit.memory import MemoryBackend
from queuekit.testing.conformance import BackendConformance
from tests import broken_backends as broken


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


_MODEL = "test_random_waits_and_settlements_match_the_model"


@pytest.mark.parametrize(
    ("faulty", "test", "arguments"),
    [
        (broken.IgnoresTokens, "test_a_stale_token_changes_nothing", ["reserved-again"]),
        (broken.IgnoresPriority, "test_priority_then_time_then_id", []),
        (broken.FoldsCase, "test_queue_names_are_compared_exactly", []),
        (broken.ReleasesToTheBack, "test_a_release_gives_a_job_its_old_place", []),
        (broken.ForgetsCrashes, "test_reclaim_takes_back_the_tokens_with_a_prefix", [True]),
        (broken.IgnoresTokens, "test_random_operations_match_the_model", []),
        (broken.FreesKeysAtTheStart, "test_a_key_can_be_held_until_the_job_is_finished", []),
        (broken.IgnoresLimits, "test_sixteen_threads_get_no_more_than_the_limits_allow", []),
        (broken.IgnoresLimits, "test_a_rate_is_a_sliding_window", []),
        (broken.IgnoresOrder, "test_a_retry_holds_back_an_ordered_job_that_comes_later", []),
        (broken.TakesNoTurns, "test_groups_take_turns_with_the_jobs_without_one", []),
        (broken.IgnoresTokens, "test_a_late_holder_frees_no_slot", []),
        (broken.ForgetsErrors, "test_a_failure_frees_its_slot_and_counts_in_one_step", []),
        (broken.ForgetsErrors, "test_random_keys_and_groups_match_the_model", []),
        (broken.ForgetsIdleGroups, "test_a_rate_counts_every_run_and_outlives_the_jobs", []),
        (broken.NeverRests, "test_a_full_group_holds_back_only_its_own_jobs", []),
        (broken.IgnoresExpectations, "test_writes_happen_only_if_all_is_as_expected", []),
        (broken.SettlesInPart, "test_a_conflict_changes_nothing", ["absent"]),
        (broken.SettlesInPart, _MODEL, []),
        (broken.NamesOneConflict, "test_every_conflict_is_named", []),
        (broken.IgnoresAbsentJobs, "test_a_signal_needs_its_job_in_its_own_queue", []),
        (broken.IgnoresAbsentJobs, _MODEL, []),
        (broken.IgnoresCancellations, "test_a_holder_must_know_that_its_job_is_cancelled", [0]),
        (broken.IgnoresCancellations, _MODEL, []),
        (broken.ChecksResultsEarly, "test_one_settlement_wins_an_exclusive_result", [False]),
        (broken.CountsRepeatedSignals, "test_racing_signals_each_count_once", []),
        (broken.IgnoresWeights, "test_a_wait_ends_when_the_weights_add_up", []),
        (broken.IgnoresWeights, _MODEL, []),
        (broken.MissesEarlySignals, "test_signals_that_came_before_the_wait_count", []),
        (broken.ConsumesNothing, "test_a_consumed_signal_weighs_nothing_and_can_come_again", []),
        (broken.RunsJobsThatShouldFail, "test_a_job_fails_as_of_its_deadline", []),
        (broken.RunsJobsThatShouldFail, _MODEL, []),
        (broken.WaitingJobsLoseTheirKey, "test_a_job_that_wakes_as_a_duplicate_is_deleted", []),
        (broken.WaitingJobsLoseTheirKey, "test_random_keys_and_groups_match_the_model", []),
        (
            broken.RunsBesideACancelledHolder,
            "test_a_job_waits_for_the_end_of_a_cancelled_holder",
            [""],
        ),
        (broken.RunsBesideACancelledHolder, "test_random_keys_and_groups_match_the_model", []),
        (broken.ForgetsToTerminate, "test_terminate_is_never_taken_back", []),
        (broken.ReadsLargePayloads, "test_find_can_leave_out_large_payloads", []),
        (broken.PagesByOffset, "test_a_scan_misses_no_job_while_others_come_and_go", ["failed"]),
        (broken.ScansEverythingAtOnce, "test_a_large_kind_is_scanned_in_pages", []),
        (broken.FiltersHistoryLate, "test_a_short_list_means_that_no_other_block_matches", []),
        (broken.TrimsByAgeOnly, "test_trimming_by_size_takes_the_oldest_of_any_queue", []),
        (broken.ReachesOneWay, "test_queues_that_reach_one_reach_each_other", []),
    ],
)
def test_the_suite_catches_a_broken_backend(faulty, test, arguments):
    suite = BackendConformance()
    # The random runs change with Hypothesis's version, and they stop at the first difference.
    suite.random_runs = 500
    # Only an assert that pytest has rewritten shows what it compared.
    with pytest.raises(AssertionError, match=r"assert .* [=<>]= "):
        getattr(suite, test)(faulty(), *arguments)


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


def test_the_memory_backend_does_the_same_work_however_many_jobs_wait():
    def lines_run_by_one_step(waiting):
        backend, lines = MemoryBackend(), []
        backend.push([Envelope(f"j{n}", "q", "step", b"", wait=Wait()) for n in range(waiting)])
        backend.signal([Signal("q", "j0")])

        def trace(frame, event, argument):
            lines.append(event)
            return trace

        previous = sys.gettrace()
        sys.settrace(trace)
        try:
            done = backend.reserve("q", 10, "t", 30).jobs
            conflicts = backend.settle(Settlement("q", done, signals=[Signal("q", "j1", "s")]))
            backend.survey()
            backend.cancel("q", ["j2"], ["waiting"])
            (found,) = backend.find(["j1"])
        finally:
            sys.settrace(previous)
        assert (conflicts, found.state) == (Conflicts(), "ready")
        return len(lines)

    assert lines_run_by_one_step(1000) <= lines_run_by_one_step(3) * 1.1


def test_the_memory_backend_needs_no_test_library():
    code = "import sys, queuekit.memory; print({'pytest', 'hypothesis'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
