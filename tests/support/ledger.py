"""Copied into each test project, where jobs call `record` to leave proof that they ran."""

import json
import os
import time
from pathlib import Path

FILE = Path(__file__).resolve().with_name("ledger.jsonl")


def record(**fields: object) -> None:
    line = json.dumps({"pid": os.getpid(), "time": time.time(), **fields}, default=repr)
    # One write in append mode, so that lines from different processes never mix.
    with open(FILE, "ab", buffering=0) as file:
        file.write(f"{line}\n".encode())
