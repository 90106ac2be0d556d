"""From what a handler raised to what becomes of its job."""

import time
import traceback
from pathlib import Path

from queuekit.contracts import Outcome, Reserved, retry
from queuekit.contracts.retry import Rules
from queuekit.errors import Fail, Release, suggestion
from queuekit.jobs import options
from queuekit.jobs.arguments import Corrupt, Mismatch
from queuekit.jobs.handler import handlers
from queuekit.jobs.secrets import Secrets
from queuekit.worker.protocol import LEASE_LOST, Ending

_OWN_CODE = f"{Path(__file__).parents[2]}/"


def without_handler(job: Reserved) -> Exception:
    if not job.name:
        return Corrupt("Corrupt payload: the stored job has no name")
    return Mismatch(f"This worker has no job named {job.name}.{suggestion(job.name, handlers)}")


def judge(
    job: Reserved, rules: Rules, error: BaseException, cause: str, now: float | None = None
) -> tuple[Ending, Outcome]:
    """`cause` is why the handler was cancelled, if it was."""
    now, handler = now or time.time(), handlers.get(job.name)
    if cause == LEASE_LOST:
        return "released", retry.after_release(job, 0)
    if isinstance(error, Mismatch):
        outcome = retry.after_unknown(job, now, Secrets(job).scrub(str(error)))
        return "failed" if outcome.action == "fail" else "deferred", outcome
    if isinstance(error, Release):
        try:
            return "released", retry.after_release(job, options.seconds(error.delay))
        except ValueError as rule:
            cause = f"Release(delay={error.delay!r}) {rule}"
    scrub = Secrets(job).scrub
    outcome = retry.after_failure(
        job,
        rules.of(handler.spec if handler else None, job.headers),
        now,
        cause or scrub(describe(error)),
        "" if isinstance(error, Corrupt) else scrub(_traceback(error)),
        fatal=isinstance(error, (Fail, Corrupt, *(handler.fail_on if handler else ()))),
    )
    return "failed" if outcome.action == "fail" else "retrying", outcome


def describe(error: BaseException) -> str:
    if isinstance(error, Fail | Corrupt):
        return str(error)
    return "".join(traceback.format_exception_only(error)).strip()


def _traceback(error: BaseException) -> str:
    """From the first frame that is the application's."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename.startswith(_OWN_CODE):
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames))
