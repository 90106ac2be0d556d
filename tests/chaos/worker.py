"""`queuekit`, with each lease and acknowledgement that the store confirms written to the ledger."""

import os
from time import monotonic

from queuekit.cli import main
from queuekit.settings import backends
from tests.chaos import broken, ledger


def _granted(tokens: set[str], since: float) -> None:
    took = round((monotonic() - since) * 1000)
    if tokens:
        ledger.write(ledger.GRANTED, [(ledger.short(token), took) for token in tokens])


def witness(backend: type) -> None:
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

    def witnessed_settle(self, done, *args, **options):
        stale = settle(self, done, *args, **options)
        gone = [(ledger.short(j.token), ledger.key(j.id)) for j in done if j.id not in stale]
        ledger.write(ledger.ACKNOWLEDGED, gone)
        return stale

    backend.reserve, backend.renew = witnessed_reserve, witnessed_renew
    backend.settle = witnessed_settle


if __name__ == "__main__":
    os.environ["CHAOS_WORKER"] = str(os.getpid())
    backend = backends.load(os.environ["QUEUE_CONNECTION"])
    if flaw := os.environ.get("CHAOS_FLAW"):
        broken.FLAWS[flaw](backend)
    witness(backend)
    main()
