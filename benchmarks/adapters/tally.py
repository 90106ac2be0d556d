"""All that a benchmark job does: note when it started."""

import os
from array import array
from pathlib import Path
from time import monotonic

_remaining = int(os.environ.get("BENCH_JOBS", 0))
_starts = array("d", [0.0]) * _remaining


def start(number: int) -> None:
    """Note the time; after the last job, write all the times for the harness to read."""
    global _remaining
    _starts[number] = monotonic()
    _remaining -= 1
    if not _remaining:
        _remaining = len(_starts)  # The same numbers may be sent again.
        partial = Path("starts.partial")
        partial.write_bytes(_starts)
        partial.rename("starts")
