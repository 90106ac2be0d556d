"""The measures, in the order in which they are run and reported."""

from benchmarks.measures.batch import BATCH
from benchmarks.measures.chain import CHAIN
from benchmarks.measures.dispatch import ADISPATCH, BULK, DISPATCH, MODELS
from benchmarks.measures.drain import DRAIN
from benchmarks.measures.drain_variants import VARIANTS
from benchmarks.measures.fairness import FAIRNESS
from benchmarks.measures.hooks import HOOKS
from benchmarks.measures.notify import NOTIFY
from benchmarks.measures.transaction import LARGE_TRANSACTION, TRANSACTION
from benchmarks.measures.wake import WAKE

MEASURES = (
    DRAIN,
    *VARIANTS,
    DISPATCH,
    BULK,
    MODELS,
    ADISPATCH,
    WAKE,
    CHAIN,
    BATCH,
    FAIRNESS,
    TRANSACTION,
    LARGE_TRANSACTION,
    HOOKS,
    NOTIFY,
)
