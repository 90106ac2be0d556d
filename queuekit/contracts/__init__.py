"""What the core and a backend agree on. A backend imports nothing else from the core."""

from queuekit.contracts.backend import (
    BATCH_BYTES,
    BATCH_JOBS,
    Backend,
    Clearing,
    Inspection,
    Leasing,
    Records,
    Watcher,
)
from queuekit.contracts.connection import ConnectionSettings
from queuekit.contracts.job import Attempts, Envelope, State, StoredJob
from queuekit.contracts.lease import Outcome, Reservation, Reserved
from queuekit.contracts.reports import Counts, Finding, Record, Survey, Write

__all__ = [
    "BATCH_BYTES",
    "BATCH_JOBS",
    "Attempts",
    "Backend",
    "Clearing",
    "ConnectionSettings",
    "Counts",
    "Envelope",
    "Finding",
    "Inspection",
    "Leasing",
    "Outcome",
    "Record",
    "Records",
    "Reservation",
    "Reserved",
    "State",
    "StoredJob",
    "Survey",
    "Watcher",
    "Write",
]
