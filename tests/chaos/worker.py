"""The `queuekit` command, with a backend that writes to the ledger."""

import os

from queuekit.cli import main
from tests.chaos import witness

if __name__ == "__main__":
    os.environ["CHAOS_WORKER"] = str(os.getpid())
    witness.install()
    main()
