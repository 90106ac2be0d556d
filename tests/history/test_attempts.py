from msgspec.structs import replace

from queuekit.contracts import Attempts, retry
from queuekit.contracts.retry import Attempt, Rules, past_attempts
from tests.history.conftest import job


def fail(attempts, error):
    outcome = retry.after_failure(job(attempts=attempts), Rules(), 0, error)
    return retry.timed(outcome, 100, 2, "worker-1").attempts


def lose_lease(attempts):
    return replace(attempts, count=attempts.count + 1, crashes=attempts.crashes + 1)


def outcomes(attempts):
    return [(each.number, each.outcome) for each in past_attempts(attempts)]


def test_a_job_keeps_its_last_twenty_each_with_its_own_error():
    attempts = None
    for number in range(1, 26):
        attempts = fail(attempts, f"Error {number}")
    expected = (Attempt(n, "failed", f"Error {n}", 100, 2, "worker-1") for n in range(6, 26))
    assert past_attempts(attempts) == tuple(expected)


def test_runs_that_only_the_store_counted_take_their_place():
    attempts = lose_lease(fail(lose_lease(Attempts()), "no"))
    assert outcomes(attempts) == [(1, "lost"), (2, "failed"), (3, "lost")]
    attempts = retry.with_progress(job(attempts=attempts), 1, 2).attempts
    attempts = retry.after_crash(job(attempts=attempts), Rules(), "it died", alone=False).attempts
    attempts = retry.after_release(job(attempts=attempts), 0).attempts
    assert outcomes(attempts)[2:] == [(3, "lost"), (4, "crashed"), (5, "released")]
    assert past_attempts(attempts)[-1].error == ""


def test_an_outcome_that_ends_no_run_changes_no_attempt():
    attempts = fail(None, "no")
    put_off = retry.timed(retry.after_unknown(job(attempts=attempts), 0, "unknown"), 5, 5, "other")
    assert past_attempts(put_off.attempts) == past_attempts(attempts)


def test_format_1_has_only_the_last_error():
    attempts = Attempts(2, 0, "ValueError: no", '{"failures":2,"traceback":"..."}')
    assert past_attempts(attempts) == (
        Attempt(1, "unknown"),
        Attempt(2, "unknown", "ValueError: no"),
    )
    assert outcomes(fail(attempts, "again")) == [(1, "unknown"), (2, "unknown"), (3, "failed")]
    assert len(past_attempts(Attempts(10**9))) == 20


def test_a_retried_job_starts_its_counts_again_and_keeps_the_list():
    attempts = retry.afresh(lose_lease(fail(None, "no")))
    assert (attempts.count, attempts.crashes, attempts.error) == (0, 0, "")
    attempts = fail(lose_lease(attempts), "again")
    assert (attempts.count, retry.read_notes(attempts).failures) == (2, 1)
    assert outcomes(attempts) == [(1, "failed"), (2, "lost"), (3, "lost"), (4, "failed")]
