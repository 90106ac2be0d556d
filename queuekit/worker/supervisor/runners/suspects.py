"""Finds the job that crashes a runner with many jobs, without running each of them alone.

A job mostly crashes at the same point of its run. So after a first crash the jobs are started a
moment apart, and after a second one the likeliest culprits are those that had run for as long as
the first time. Only those run alone. If the crash comes back among the others, they are halved
until the culprit is alone. This only saves time: a job is never failed unless it crashes alone.
"""

from collections.abc import Sequence

from queuekit.contracts import Outcome, Reserved, retry
from queuekit.contracts.retry import Rules

FEW = 4
"""So many suspects are simply run one at a time."""
GAP = 0.01
"""Seconds between the starts of jobs that have crashed together."""

_NO_LIMIT = 0


def seconds_to_crash(job: Reserved) -> float | None:
    """For how long the job had run when its runner died, if that is how its last run ended."""
    past = retry.past_attempts(job.attempts)
    return past[-1].seconds if past and past[-1].outcome == "crashed" else None


def narrowed(crashes: Sequence[Outcome], seconds: Sequence[float], rules: Rules) -> list[Outcome]:
    """The outcomes of one crash, each with the company in which its job is to run next.

    `seconds` says for how long each of the jobs had run.
    """
    suspects = [n for n, crash in enumerate(crashes) if retry.is_suspect(crash, rules)]
    if len(suspects) <= FEW:
        return list(crashes)
    misfits = {
        n: abs(before - seconds[n])
        for n in suspects
        if (before := seconds_to_crash(job := crashes[n].job)) is not None
        and not retry.read_notes(job.attempts).company[0]
    }
    company = dict.fromkeys(suspects, (len(suspects) - len(misfits) + 1) // 2)
    if misfits:
        best = min(misfits.values())
        close = [
            n for n in sorted(misfits, key=misfits.__getitem__) if misfits[n] <= best + GAP / 2
        ]
        company |= dict.fromkeys(misfits, _NO_LIMIT) | dict.fromkeys(close[:2], 1)
    return [
        retry.in_company(crash, company[n]) if n in company else crash
        for n, crash in enumerate(crashes)
    ]
