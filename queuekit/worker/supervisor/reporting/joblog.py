"""Logs a line for each job, up to a limit each second, and a summary of the rest."""

import asyncio
import logging
from collections import Counter
from collections.abc import Sequence
from operator import attrgetter
from typing import Any, Literal

from queuekit.contracts import Outcome, Reserved, StoredJob
from queuekit.contracts.retry import read_notes
from queuekit.dispatch.step_info import describe_wait
from queuekit.execution.run_result import Ending

log = logging.getLogger("queuekit")

LINES_A_SECOND = 200
"""The limit applies to each kind of ending apart, so that successes never hide failures."""

_Job = Reserved | StoredJob
_LEVELS = {
    "done": logging.INFO,
    "released": logging.INFO,
    "waiting": logging.INFO,
    "cancelled": logging.INFO,
    "expired": logging.WARNING,
    "deferred": logging.WARNING,
    "retrying": logging.WARNING,
    "failed": logging.ERROR,
}


class JobLog:
    def __init__(self) -> None:
        self._written: Counter[str] = Counter()
        self._omitted: dict[str, Counter[str]] = {}

    def succeeded(self, jobs: Sequence[_Job], took: Sequence[float]) -> None:
        for job, seconds in zip(self._admit("done", jobs), took, strict=False):
            _write("done", job, _duration(seconds), seconds=round(seconds, 6))

    def ended(self, ending: Ending, outcome: Outcome, took: float) -> None:
        job, attempts = outcome.job, outcome.attempts
        if not (attempts and self._admit(ending, [job])):
            return None
        again = f"again in {_duration(outcome.delay)}" if outcome.delay else "again at once"
        fields: dict[str, Any] = {"seconds": round(took, 6), "delay": outcome.delay}
        if ending == "released":
            return _write(ending, job, again, **fields)
        if ending == "waiting":
            awaited = describe_wait(job, read_notes(attempts).awaits)
            return _write(ending, job, f"for {awaited}" if awaited else again, **fields)
        fields["error"] = attempts.error
        if ending == "deferred":
            return _write(ending, job, f"{again}: {attempts.error}", **fields)
        text = f"attempt {attempts.count}" + ("" if ending == "failed" else f", {again}")
        traceback = read_notes(attempts).traceback
        return _write(ending, job, f"{text}: {attempts.error}", **fields, traceback=traceback)

    def interrupted(self, job: Reserved) -> None:
        if self._admit("released", [job]):
            _write("released", job, "stopped with its runner, at no cost in attempts")

    def dropped(self, why: Literal["cancelled", "expired"], jobs: Sequence[_Job]) -> None:
        for job in self._admit(why, jobs):
            _write(why, job, "")

    def summarise(self) -> None:
        for event, names in self._omitted.items():
            most = ", ".join(f"{count:,} {name}" for name, count in names.most_common(3))
            text = f"{names.total():,} more jobs: {most}{', ...' * (len(names) > 3)}"
            log.log(_LEVELS[event], text, extra={"queuekit": {"event": event, "jobs": names}})
        self._written.clear()
        self._omitted = {}

    def _admit(self, event: str, jobs: Sequence[_Job]) -> Sequence[_Job]:
        """Return the jobs that get a line of their own, and count the others for the summary."""
        if not jobs or not log.isEnabledFor(_LEVELS[event]):
            return []
        if not self._written:
            asyncio.get_running_loop().call_later(1, self.summarise)
        room = max(LINES_A_SECOND - self._written[event], 0)
        self._written[event] += len(jobs)
        if omitted := jobs[room:]:
            self._omitted.setdefault(event, Counter()).update(map(attrgetter("name"), omitted))
        return jobs[:room]


def _write(event: str, job: _Job, text: str, **details: Any) -> None:
    attempt = job.attempts.count + 1 if job.attempts else 1
    fields = {"event": event, "job": job.name, "id": job.id, "queue": job.queue, "attempt": attempt}
    log.log(_LEVELS[event], text, extra={"queuekit": fields | details})


def _duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.{2 if seconds < 0.01 else 0}f} ms"
    return f"{seconds:.1f} s"
