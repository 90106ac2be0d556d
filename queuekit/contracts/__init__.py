"""What the core and a backend agree on. A backend imports nothing else from the core."""

from queuekit.contracts.backend import (
    BATCH_BYTES,
    BATCH_JOBS,
    FORMAT,
    SMALL_PAYLOAD,
    Backend,
    Clearing,
    History,
    Inspection,
    Leasing,
    Records,
    Results,
    Upgrade,
    Watcher,
)
from queuekit.contracts.connection import ConnectionSettings
from queuekit.contracts.history import Block, BlockEntry, HistorySize
from queuekit.contracts.job import Attempts, Envelope, State, StoredJob, Wait
from queuekit.contracts.lease import (
    Conflicts,
    Outcome,
    Reservation,
    Reserved,
    Settlement,
    Unchanged,
)
from queuekit.contracts.reports import COMMAND, Counts, Filter, Finding, Page, Record, Survey, Write
from queuekit.contracts.results import KeptResult, Result
from queuekit.contracts.signals import Signal, Signalled

__all__ = [
    "BATCH_BYTES",
    "BATCH_JOBS",
    "COMMAND",
    "FORMAT",
    "SMALL_PAYLOAD",
    "Attempts",
    "Backend",
    "Block",
    "BlockEntry",
    "Clearing",
    "Conflicts",
    "ConnectionSettings",
    "Counts",
    "Envelope",
    "Filter",
    "Finding",
    "History",
    "HistorySize",
    "Inspection",
    "KeptResult",
    "Leasing",
    "Outcome",
    "Page",
    "Record",
    "Records",
    "Reservation",
    "Reserved",
    "Result",
    "Results",
    "Settlement",
    "Signal",
    "Signalled",
    "State",
    "StoredJob",
    "Survey",
    "Unchanged",
    "Upgrade",
    "Wait",
    "Watcher",
    "Write",
]
