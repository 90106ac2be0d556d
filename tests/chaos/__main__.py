"""Runs jobs through faults, and accounts for every one. docs/chaos.md explains how."""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

from rich.console import Console

from tests.chaos import broken, results, workloads
from tests.chaos.run import run
from tests.servers import ServerMissing
from tests.support import stores

_STORES = [name for name in (*stores.BASIC, *stores.EXTRA) if name != "sentinel"]


def main() -> int:
    parser = argparse.ArgumentParser("python -m tests.chaos", description=__doc__)
    parser.add_argument("--store", choices=_STORES, required=True)
    parser.add_argument("--jobs", type=int, default=50_000, help="at least this many")
    parser.add_argument("--faults", type=int, default=40)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--workload", choices=workloads.names(), action="append", help="or all")
    parser.add_argument("--flaw", choices=broken.FLAWS, help="break the backend on purpose")
    parser.add_argument("--write", action="store_true", help="put the result in docs/chaos.md")
    given = parser.parse_args()
    if given.jobs < 1 or given.faults < 0:
        parser.error("--jobs must be at least 1, and --faults at least 0")
    if given.write and given.flaw:
        parser.error("--write is for the backend as it is: leave --flaw out")

    folder = Path(tempfile.mkdtemp(prefix="queuekit-chaos-"))
    print(f"The ledger and the logs are in {folder}, and stay there if the run fails.")
    with Console(stderr=True).status("Starting") as status:
        try:
            result = run(
                *(given.store, given.jobs, given.faults, given.seed, folder),
                names=given.workload or (),
                flaw=given.flaw or "",
                progress=lambda jobs, faults: status.update(f"{jobs:,} jobs, {faults} faults"),
            )
        except ServerMissing as missing:
            shutil.rmtree(folder)
            parser.exit(2, f"{missing}\n")
    print(results.describe(result))
    if given.write:
        results.write(results.PAGE, given.store, given.seed, result)
    if not result.verdict.problems:
        shutil.rmtree(folder)
    return int(bool(result.verdict.problems))


if __name__ == "__main__":
    sys.exit(main())
