"""Writes to the ledger each lease and acknowledgement that the store confirms."""

import os
from time import monotonic

from queuekit.settings import backends
from tests.chaos import broken, ledger


def _granted(tokens: set[str], since: float) -> None:
    took = round((monotonic() - since) * 1000)
    if tokens:
        ledger.write(ledger.GRANTED, [(ledger.short(token), took) for token in tokens])


def install() -> None:
    """Wrap this process's backend class, after giving it the run's flaw if there is one."""
    backend = backends.load(os.environ["QUEUE_CONNECTION"])
    if flaw := os.environ.get("CHAOS_FLAW"):
        broken.FLAWS[flaw](backend)
    reserve, renew, settle = backend.reserve, backend.renew, backend.settle

    def witnessed_reserve(self, *args, **options):
        since = monotonic()
        got = reserve(self, *args, **options)
        _granted({job.token for job in got.jobs}, since)
        return got

    def witnessed_renew(self, jobs, *args, **options):
        since = monotonic()
        stale = renew(self, jobs, *args, **options)
        _granted({job.token for job in jobs if job.id not in stale}, since)
        return stale

    def witnessed_settle(self, settlement):
        if not (conflicts := settle(self, settlement)):
            gone = [(ledger.short(job.token), ledger.key(job.id)) for job in settlement.done]
            # A dispatch that fails halfway erases its unstarted jobs without a record, and its
            # resend stores them again. So a removal ends a job only if it leaves a record.
            if settlement.history:
                gone += [(0, ledger.key(id)) for id in settlement.removed]
            ledger.write(ledger.ACKNOWLEDGED, gone)
        return conflicts

    backend.reserve, backend.renew = witnessed_reserve, witnessed_renew
    backend.settle = witnessed_settle
