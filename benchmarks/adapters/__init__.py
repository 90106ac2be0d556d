"""One file for each queue, run by `driver` in that queue's own environment.

An adapter reads its store's address from `BENCH_URL` and its main setting from `setting()`. It
declares one job that calls `tally.start(number)`, and defines these functions, each plain or
`async`:

- `work()` runs one worker until it is signalled.
- `dispatch(number)` stores one job.
- `unfinished()` counts the jobs that the store holds and no worker has acknowledged.
- `setup()`, if needed, creates the schema and opens connections, before any clock starts.
- `bulk(numbers)` and `adispatch(number)`, where the queue has such calls.
"""

import os
import sys
from typing import NoReturn


def setting() -> str:
    """The one of its contender's `values` that this trial has."""
    return os.environ["BENCH_SETTING"]


def become(module: str, *arguments: str) -> NoReturn:
    """Replace this process with a queue's own command line."""
    os.execv(sys.executable, [sys.executable, "-m", module, *arguments])
