"""What became of a run, decided from what its handler returned or raised."""

from typing import Any, Literal

from msgspec import Struct

from queuekit.contracts import Outcome, retry
from queuekit.contracts.spec import read_headers
from queuekit.errors import Fail
from queuekit.jobs import exceptions, options
from queuekit.jobs.arguments import Corrupt, Mismatch
from queuekit.jobs.handler import handlers
from queuekit.jobs.running import Run
from queuekit.jobs.secrets import Secrets
from queuekit.lifecycle import details
from queuekit.lifecycle.results import Value

Ending = Literal["released", "waiting", "retrying", "failed", "deferred"]
"""How a run ended, if not in success."""

LEASE_LOST = "Its lease was lost"
"""The reason for stopping a handler whose job is now another worker's. It is not a failure."""
TERMINATED = "Terminated, because it was cancelled"


class RunResult(Struct):
    ending: Literal["succeeded", "expired", "requeued"] | Ending
    """A `requeued` job has not run, because it came without its unique key or its group."""
    value: Any = None
    kept: Value | None = None
    """The encoded value, if the job keeps its result or the next step needs it."""
    outcome: Outcome | None = None
    """What to tell the store, unless the job has finished."""
    exception: BaseException | None = None
    stopped: bool = False
    """Whether a timeout or a crash ended the run, and not an exception of the handler's own."""
    reported: BaseException | None = None
    """After a final failure: an exception that stands for it, and that is safe to show."""
    key_and_group: tuple[str, str] | None = None
    """The key and the group that a requeued job must get before it runs."""
    cancelled: bool = False
    """Set once the job has been settled, if it was cancelled while it ran."""

    @property
    def error(self) -> str:
        """One line about the failure, without secrets."""
        attempts = self.outcome.attempts if self.outcome else None
        return attempts.error if attempts and self.ending not in ("released", "waiting") else ""


SUCCEEDED = RunResult("succeeded")
"""Stands for every run that returned None and keeps no result."""


def after_exception(run: Run, error: BaseException) -> RunResult:
    job, host = run.job, run.host
    why_stopped = host.why_stopped(job)
    if why_stopped == LEASE_LOST:
        return RunResult("released", outcome=retry.after_release(job, 0), stopped=True)
    scrub = Secrets(job).scrub
    # A job that does not match its handler is normally put off for a worker with newer code. That
    # cannot help if the mismatch is in the value of the step before.
    is_wrong_value = isinstance(error, Mismatch) and job.name in handlers and _takes_previous(run)
    if isinstance(error, Mismatch) and host.has_store and not is_wrong_value:
        outcome = retry.after_unknown(job, host.now(), scrub(str(error)))
        ending: Ending = "failed" if outcome.action == "fail" else "deferred"
        return RunResult(ending, outcome=outcome, exception=error)
    text = why_stopped
    if host.has_store and (requests := exceptions.releases(error)):
        try:
            delay = max(options.seconds(each.delay) for each in requests)
            return RunResult("released", outcome=retry.after_release(job, delay), exception=error)
        except ValueError as rule:
            text = f"Release(delay={requests[0].delay!r}) {rule}"
    handler = handlers.get(job.name)
    final = (Fail, Corrupt, *(handler.fail_on if handler else ()))
    fatal = any(isinstance(each, final) for each in (error, *exceptions.causes(error)))
    outcome = retry.after_failure(
        job,
        host.rules.of(handler.spec if handler else None, job.headers),
        host.now(),
        text or scrub(exceptions.describe(error)),
        "" if isinstance(error, Corrupt) else scrub(exceptions.format_traceback(error)),
        fatal=fatal or is_wrong_value or not host.has_store,
    )
    if handler and not why_stopped and details.are_kept(read_headers(job.headers), handler.spec):
        outcome = retry.with_exception(outcome, exceptions.class_path(type(error)))
    if run.is_reported:
        outcome = retry.as_reported(outcome)
    return RunResult(
        ending_of(outcome), outcome=outcome, exception=error, stopped=bool(why_stopped)
    )


def _takes_previous(run: Run) -> bool:
    return bool(read_headers(run.job.headers).previous)


def ending_of(failure: Outcome) -> Ending:
    return "failed" if failure.action == "fail" else "retrying"
