"""The measures, in the order in which they are run and reported."""

from benchmarks.measures.batch import BATCH
from benchmarks.measures.dispatch import ADISPATCH, BULK, DISPATCH
from benchmarks.measures.drain import DRAIN
from benchmarks.measures.drain_async import DRAIN_ASYNC
from benchmarks.measures.drain_flow import DRAIN_BATCH, DRAIN_GROUPS, DRAIN_LIMITED, DRAIN_UNIQUE
from benchmarks.measures.drain_logging import DRAIN_LOGGING
from benchmarks.measures.drain_plain_lock import DRAIN_PLAIN_LOCK
from benchmarks.measures.fairness import FAIRNESS
from benchmarks.measures.hooks import HOOKS
from benchmarks.measures.notify import NOTIFY
from benchmarks.measures.transaction import LARGE_TRANSACTION, TRANSACTION
from benchmarks.measures.wake import WAKE

MEASURES = (
    DRAIN,
    DRAIN_ASYNC,
    DRAIN_LOGGING,
    DRAIN_PLAIN_LOCK,
    DRAIN_UNIQUE,
    DRAIN_GROUPS,
    DRAIN_LIMITED,
    DRAIN_BATCH,
    BATCH,
    FAIRNESS,
    DISPATCH,
    BULK,
    ADISPATCH,
    WAKE,
    TRANSACTION,
    LARGE_TRANSACTION,
    HOOKS,
    NOTIFY,
)
