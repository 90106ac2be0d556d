"""Dispatches a cron job's latest tick. Any number of workers may do so at once."""

from queuekit.contracts import Backend, Envelope, Write
from queuekit.contracts.spec import Headers, JobSpec, derived_id
from queuekit.jobs import cron

CRON = "cron"


def record_key(spec: JobSpec) -> str:
    """A changed schedule starts afresh, and workers that still have the old one keep to theirs."""
    return derived_id(spec.target.name, spec.cron, spec.timezone)


def dispatch_due(store: Backend, spec: JobSpec, now: float) -> bool:
    """Whether a tick was due. A schedule that is new has missed none."""
    key, target = record_key(spec), spec.target
    seen = next((record.value for record in store.read_records(CRON, [key]).values()), None)
    tick = None if seen is None else cron.latest_tick(spec.cron, spec.timezone, float(seen), now)
    if tick is not None:
        headers = Headers(keep=spec.keep_result, once=True).encode()
        id = derived_id(CRON, target.name, tick)
        store.push([Envelope(id, target.queue, target.name, b"{}", headers, target.priority)])
    if tick is not None or seen is None:
        store.write_records([Write(CRON, key, repr(tick or now).encode(), None, seen)])
    return tick is not None
