"""What became of a run, decided from what its handler returned or raised."""

from typing import Any, Literal

from msgspec import Struct

from queuekit.contracts import Outcome, retry
from queuekit.errors import Fail
from queuekit.jobs import exceptions, options
from queuekit.jobs.arguments import Corrupt, Mismatch
from queuekit.jobs.handler import handlers
from queuekit.jobs.running import Run
from queuekit.jobs.secrets import Secrets

Ending = Literal["released", "retrying", "failed", "deferred"]
"""How a run ended, if not in success."""

LEASE_LOST = "Its lease was lost"
"""The one reason to stop a handler that is no failure: the job is another worker's now."""


class Result(Struct):
    ending: Literal["succeeded", "unplaced"] | Ending
    """An `unplaced` job has not run, because it came without its unique key or its group."""
    value: Any = None
    kept: tuple[bytes, str] | None = None
    """If the job keeps its result: the encoded value, or else why it cannot be kept."""
    outcome: Outcome | None = None
    """What to tell the store, unless the job has succeeded or is unplaced."""
    exception: BaseException | None = None
    stopped: bool = False
    """Whether a timeout or a crash ended the run, and not an exception of the handler's own."""
    reported: BaseException | None = None
    """After a final failure: an exception that stands for it, and that is safe to show."""
    place: tuple[str, str] | None = None
    """The key and the group that an unplaced job must get before it runs."""

    @property
    def error(self) -> str:
        """One line about the failure, without secrets."""
        attempts = self.outcome.attempts if self.outcome else None
        return attempts.error if attempts and self.ending != "released" else ""


SUCCEEDED = Result("succeeded")
"""Stands for every run that returned None and keeps no result."""


def after_exception(run: Run, error: BaseException) -> Result:
    job, host = run.job, run.host
    why_stopped = host.why_stopped(job)
    if why_stopped == LEASE_LOST:
        return Result("released", outcome=retry.after_release(job, 0), stopped=True)
    scrub = Secrets(job).scrub
    if isinstance(error, Mismatch) and host.has_store:
        outcome = retry.after_unknown(job, host.now(), scrub(str(error)))
        ending: Ending = "failed" if outcome.action == "fail" else "deferred"
        return Result(ending, outcome=outcome, exception=error)
    text = why_stopped
    if host.has_store and (requests := exceptions.releases(error)):
        try:
            delay = max(options.seconds(each.delay) for each in requests)
            return Result("released", outcome=retry.after_release(job, delay), exception=error)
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
        fatal=fatal or not host.has_store,
    )
    return Result(ending_of(outcome), outcome=outcome, exception=error, stopped=bool(why_stopped))


def ending_of(failure: Outcome) -> Ending:
    return "failed" if failure.action == "fail" else "retrying"
