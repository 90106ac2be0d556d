"""What becomes of a job that did not succeed. These functions decide; a backend only stores."""

import random
import re
from typing import Any, Literal

import msgspec
from msgspec import UNSET, Struct
from msgspec.structs import replace

from queuekit.contracts.job import Attempts, Wait
from queuekit.contracts.lease import Outcome, Reserved
from queuekit.contracts.spec import LIMITS, Headers, JobSpec, read_headers

LONGEST_BACKOFF = 900.0
UNKNOWN_PATIENCE = 3600.0
KEPT_ATTEMPTS = 20
LOST = "Its worker was lost, or did not renew its lease in time"
_LONGEST_TRACEBACK = 8000
_TO_CLEAN_UP = 30.0
_MOST_AWAITED = 20


class Rules(Struct, frozen=True):
    """The limits on one job. A worker's defaults come from its flags and its settings."""

    max_attempts: int | None = 3
    timeout: float | None = 600.0
    base_delay: float = 5.0
    max_crashes: int = 3
    backoff: tuple[float, ...] = ()
    retry_for: float | None = None
    soft_timeout: float | None = None

    def of(self, spec: JobSpec | None, headers: str = "") -> "Rules":
        """The rules for one job. Its options override these, and its dispatch's override both."""
        changes: dict[str, Any] = {}
        if spec:
            changes = {"backoff": spec.backoff, "retry_for": spec.retry_for}
        sources: tuple[JobSpec | Headers | None, ...] = spec, read_headers(headers)
        for source in filter(None, sources):
            changes |= {n: value for n in LIMITS if (value := getattr(source, n)) is not UNSET}
        if changes.get("soft_timeout") and self.timeout and "timeout" not in changes:
            # A default must not kill the job before the limit that it has asked for.
            changes["timeout"] = max(self.timeout, changes["soft_timeout"] + _TO_CLEAN_UP)
        return replace(self, **changes)


AttemptOutcome = Literal["returned", "failed", "released", "waited", "crashed", "lost", "unknown"]


class Attempt(Struct, array_like=True, omit_defaults=True, frozen=True, gc=False):
    """One run of a job that is over. One that was lost seldom has its start and its worker."""

    number: int
    """From 1. It goes on counting when a failed job is retried."""
    outcome: AttemptOutcome
    error: str = ""
    started: float | None = None
    seconds: float | None = None
    worker: str = ""


class Raised(Struct, array_like=True, frozen=True, gc=False):
    """The exception that ended an attempt, without secrets."""

    number: int
    class_path: str
    traceback: str


class Awaited(Struct, array_like=True, frozen=True, gc=False):
    """Something for which a durable job waits, by the name that its handler has given."""

    kind: Literal["sleep", "event", "call"]
    name: str
    deadline: float | None = None


class Notes(Struct, omit_defaults=True, frozen=True):
    """The core's part of a job's attempts."""

    failures: int = 0
    failing_since: int = 0
    traceback: str = ""
    interruptions: int = 0
    deferrals: int = 0
    deferred_since: int = 0
    last_chance: int = 0
    """The number of crashes at which it began to run alone in its worker. If it has more, that
    worker was lost, and the job is to blame."""
    company: tuple[int, int] = (0, 0)
    """Its number of crashes when it was last one of many suspects, and the `company` it got."""
    progress: tuple[float, float | None] | None = None
    attempts: tuple[Attempt, ...] = ()
    """The latest ones, oldest first. Read them with `past_attempts`."""
    counted: tuple[int, int] = (0, 0)
    """The job's counts of runs and crashes when that list was written. The store raises both when
    it takes a lease back, and cannot add to the list."""
    raised: tuple[Raised, ...] = ()
    """Only a job that keeps its details has these. See `lifecycle.details`."""
    running: tuple[float, str] | None = None
    """The start and the worker of the run that is under way, for a job that keeps its details."""
    awaits: tuple[Awaited, ...] = ()
    """If its last run has ended in a wait: the first few of the things that it waits for."""
    is_reported: bool = False
    """Whether the handler has told its framework of the failure that ended its last run."""


_decode_notes = msgspec.json.Decoder(Notes).decode


def read_notes(attempts: Attempts | None) -> Notes:
    try:
        return _decode_notes(attempts.notes) if attempts and attempts.notes else Notes()
    except msgspec.DecodeError:
        return Notes()


def past_attempts(attempts: Attempts | None) -> tuple[Attempt, ...]:
    """A job's latest runs that are over, oldest first, with those that only the store counted."""
    return _listed(attempts, read_notes(attempts)) if attempts else ()


def _listed(attempts: Attempts, notes: Notes) -> tuple[Attempt, ...]:
    unlisted = attempts.count - notes.counted[0]
    if unlisted <= 0:
        return notes.attempts
    lost = min(attempts.crashes - notes.counted[1], unlisted)
    before = notes.attempts[-1].number if notes.attempts else 0
    # Runs that are neither listed nor lost come from format 1, which kept only the last error.
    last_unknown = unlisted - lost
    added = [
        Attempt(before + n, "lost", LOST)
        if n > last_unknown
        else Attempt(before + n, "unknown", attempts.error if n == last_unknown else "")
        for n in range(max(unlisted - KEPT_ATTEMPTS, 0) + 1, unlisted + 1)
    ]
    if notes.running and added[0].number == before + 1:
        added[0] = replace(added[0], started=notes.running[0], worker=notes.running[1])
    return (*notes.attempts, *added)[-KEPT_ATTEMPTS:]


def timed(outcome: Outcome, started: float, seconds: float, worker: str) -> Outcome:
    """Add when and where the run took place to the attempt that this outcome ends, if any."""
    attempts, before = outcome.attempts, outcome.job.attempts
    if not attempts or attempts.count <= (before.count if before else 0):
        return outcome
    if not (notes := read_notes(attempts)).attempts:
        return outcome
    *earlier, last = notes.attempts
    last = replace(last, started=round(started, 6), seconds=round(seconds, 6), worker=worker)
    notes = replace(notes, attempts=(*earlier, last))
    return replace(outcome, attempts=replace(attempts, notes=_encoded(notes)))


def with_exception(failure: Outcome, class_path: str) -> Outcome:
    """Keep the class and the traceback of what `after_failure` was told, for its attempt."""
    assert failure.attempts
    notes = read_notes(failure.attempts)
    raised = Raised(notes.attempts[-1].number, _storable(class_path), notes.traceback)
    notes = replace(notes, raised=(*notes.raised, raised)[-KEPT_ATTEMPTS:])
    return replace(failure, attempts=replace(failure.attempts, notes=_encoded(notes)))


def as_reported(failure: Outcome) -> Outcome:
    assert failure.attempts
    notes = replace(read_notes(failure.attempts), is_reported=True)
    return replace(failure, attempts=replace(failure.attempts, notes=_encoded(notes)))


def was_interrupted(job: Reserved) -> bool:
    """Whether a run may have been cut off, since the job's dispatch or its retry by an operator."""
    return bool(job.attempts and (job.attempts.crashes or read_notes(job.attempts).interruptions))


def afresh(attempts: Attempts | None) -> Attempts | None:
    """What a failed job is revived with: its counts start again, and its list of attempts stays."""
    listed, raised = past_attempts(attempts), read_notes(attempts).raised
    return Attempts(notes=_encoded(Notes(attempts=listed, raised=raised))) if listed else None


def backoff(rules: Rules, failures: int) -> float:
    if rules.backoff:
        return rules.backoff[min(failures, len(rules.backoff)) - 1]
    jitter = random.randrange(40, 61) / 50
    delay = rules.base_delay * 2.0 ** min(failures - 1, 60) * jitter
    return min(delay, max(LONGEST_BACKOFF, rules.base_delay))


def after_failure(
    job: Reserved, rules: Rules, now: float, error: str, traceback: str = "", *, fatal: bool = False
) -> Outcome:
    """Retry or fail a job whose run has ended in an exception or a timeout."""
    notes = read_notes(job.attempts)
    failures, since = notes.failures + 1, notes.failing_since or round(now)
    attempts = _amended(
        job,
        "failed",
        error=error,
        failures=failures,
        failing_since=since,
        traceback=_storable(traceback[-_LONGEST_TRACEBACK:]),
    )
    delay = backoff(rules, failures)
    out_of_attempts = rules.max_attempts is not None and failures >= rules.max_attempts
    waited = now - since if notes.failures else 0
    out_of_time = rules.retry_for is not None and waited + delay > rules.retry_for
    if fatal or out_of_attempts or out_of_time:
        return Outcome(job, "fail", attempts, failure=True)
    return Outcome(job, "release", attempts, delay, failure=True)


def after_release(job: Reserved, delay: float) -> Outcome:
    """The handler raised `Release`: a run is over, but nothing failed."""
    return Outcome(job, "release", _amended(job, "released"), delay)


def after_wait(job: Reserved, wait: Wait, awaits: tuple[Awaited, ...] = ()) -> Outcome:
    """A durable handler has unwound, and is to start again when the wait is over."""
    return Outcome(job, "wait", _amended(job, "waited", awaits=awaits[:_MOST_AWAITED]), wait=wait)


def after_saving(job: Reserved) -> Attempts | None:
    """The attempts of a job that has saved a step, which forgives its failures and crashes.

    None if there is nothing to forgive.
    """
    if not (job.attempts and (job.attempts.crashes or read_notes(job.attempts).failures)):
        return None
    attempts = _amended(job, failures=0, failing_since=0, traceback="", company=(0, 0))
    notes = replace(read_notes(attempts), counted=(attempts.count, 0))
    return Attempts(attempts.count, 0, "", _encoded(notes))


def hand_back(job: Reserved, delay: float | None = None) -> Outcome:
    """Release a job without counting an attempt: it did not start, or a shutdown stopped it."""
    attempts = _amended(job) if _is_alone_in_worker(job) else job.attempts
    return Outcome(job, "release", attempts, delay)


def after_interruption(job: Reserved) -> Outcome:
    """Release a job whose runner was killed under it, and count that as an interruption.

    Either another job was to blame, or a shutdown stopped a job that may not simply run again.
    """
    return Outcome(
        job, "release", _amended(job, interruptions=read_notes(job.attempts).interruptions + 1)
    )


def after_unknown(job: Reserved, now: float, error: str) -> Outcome:
    """Defer a job that this worker has no matching handler for, because a newer worker may.

    After `UNKNOWN_PATIENCE` seconds of that, the job fails.
    """
    notes = read_notes(job.attempts)
    since = notes.deferred_since or round(now)
    attempts = _amended(job, error=error, deferrals=notes.deferrals + 1, deferred_since=since)
    if now - since >= UNKNOWN_PATIENCE:
        return Outcome(job, "fail", attempts)
    return Outcome(job, "release", attempts, 2.0 ** min(notes.deferrals, 6))


def is_overdue(job: Reserved, now: float) -> bool:
    """Whether `after_unknown` may fail it if it runs within the next few minutes."""
    since = read_notes(job.attempts).deferred_since
    return bool(since) and now - since >= UNKNOWN_PATIENCE * 0.9


def with_patience_renewed(job: Reserved, now: float) -> Attempts:
    """Restart the time after which `after_unknown` fails the job."""
    return _amended(job, deferred_since=round(now))


def after_crash(job: Reserved, rules: Rules, cause: str, *, alone: bool) -> Outcome:
    """Release or fail a job whose runner has died. Only a job that ran alone can be blamed."""
    attempts = _amended(job, "crashed", error=f"Crashed: {cause}", traceback="")
    guilty = alone and attempts.crashes >= rules.max_crashes
    return Outcome(job, "fail" if guilty else "release", attempts)


def company(job: Reserved, rules: Rules) -> int:
    """The most jobs, with this one, that its runner may have. 1 is alone, and 0 is no limit."""
    notes = read_notes(job.attempts)
    if notes.interruptions >= 2:
        return 1
    if not job.attempts or not _on_last_chance(job, rules):
        return 0
    return notes.company[1] if notes.company[0] == job.attempts.crashes else 1


def is_suspect(crash: Outcome, rules: Rules) -> bool:
    """Whether the job would run alone after this outcome of `after_crash`."""
    return _on_last_chance(replace(crash.job, attempts=crash.attempts), rules)


def in_company(crash: Outcome, most: int) -> Outcome:
    """Let a suspect share a runner next time, because there are too many to try one by one."""
    assert crash.attempts
    notes = replace(read_notes(crash.attempts), company=(crash.attempts.crashes, most))
    return replace(crash, attempts=replace(crash.attempts, notes=_encoded(notes)))


def needs_whole_worker(job: Reserved, rules: Rules) -> bool:
    """Whether it has had its last chance alone in a runner, and its whole worker was then lost.

    A job in another runner may have caused that, so this one must now be the worker's only job.
    """
    return job.attempts is not None and job.attempts.crashes >= max(rules.max_crashes, 2)


def before_running_alone(job: Reserved, rules: Rules) -> Outcome | None:
    """What to store before it is its worker's only job, in case it takes the worker with it."""
    if not job.attempts or not _on_last_chance(job, rules):
        return None
    if 0 < read_notes(job.attempts).last_chance < job.attempts.crashes:
        error = "Crashed: its worker was lost while the job ran alone"
        return Outcome(job, "fail", _amended(job, error=error, traceback=""))
    return Outcome(job, "keep", _amended(job, last_chance=job.attempts.crashes))


def with_progress(job: Reserved, done: float, total: float | None) -> Outcome:
    return _while_running(job, progress=(done, total))


def with_start(job: Reserved, now: float, worker: str) -> Outcome:
    return _while_running(job, running=(round(now, 6), worker))


def _while_running(job: Reserved, **changes: Any) -> Outcome:
    last_chance = read_notes(job.attempts).last_chance if _is_alone_in_worker(job) else 0
    return Outcome(job, "keep", _amended(job, last_chance=last_chance, **changes))


def _on_last_chance(job: Reserved, rules: Rules) -> bool:
    return job.attempts is not None and job.attempts.crashes >= max(rules.max_crashes - 1, 1)


def _is_alone_in_worker(job: Reserved) -> bool:
    crashes = job.attempts.crashes if job.attempts else 0
    return crashes > 0 and read_notes(job.attempts).last_chance == crashes


def _amended(
    job: Reserved, ended: AttemptOutcome | None = None, error: str = "", **changes: Any
) -> Attempts:
    """The job's attempts with these changes to the notes, and with one more run if one `ended`."""
    past = job.attempts or Attempts()
    notes = read_notes(past)
    error = " ".join(_storable(error[:2000]).split())[:500]
    listed, count, crashes = _listed(past, notes), past.count, past.crashes
    reset: dict[str, Any] = {"last_chance": 0, "progress": None, "running": None, "awaits": ()}
    reset["is_reported"] = False
    if ended:
        number = listed[-1].number + 1 if listed else 1
        listed = (*listed, Attempt(number, ended, error))[-KEPT_ATTEMPTS:]
        count, crashes = count + 1, crashes + (ended == "crashed")
        reset |= {"deferrals": 0, "deferred_since": 0}
    notes = replace(notes, attempts=listed, counted=(count, crashes), **reset | changes)
    return Attempts(count, crashes, error or past.error, _encoded(notes))


def _encoded(notes: Notes) -> str:
    return msgspec.json.encode(notes).decode()


def _storable(text: str) -> str:
    return re.sub("[\0\ud800-\udfff]", "\ufffd", text)
