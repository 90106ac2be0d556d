"""Dispatches and works the jobs of shop.py, in a temporary project on the SQLite default."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from rich.console import Console

STEPS = [
    ("Dispatch six jobs. With no settings, they go into a SQLite file.", "python shop.py"),
    ("Five are ready, and one is delayed by an hour.", "queuekit stats"),
    (
        "Run a worker. charge_card succeeds on its retry, and ship fails for good.",
        "queuekit work --processes 1 --stop-when-empty",
    ),
    ("The jobs that succeeded are gone. The delayed one still waits.", "queuekit stats"),
    ("The failed job is kept, with its error, for `queuekit retry`.", "queuekit failed"),
]
PROGRAMS = {"python": [sys.executable], "queuekit": [sys.executable, "-m", "queuekit"]}
SETTINGS = ("QUEUE_", "DATABASE_", "REDIS_", "DJANGO_")


def main() -> int:
    console = Console(markup=False, highlight=False, soft_wrap=True)
    # The demo must never reach a real queue that the shell points at.
    env = {key: value for key, value in os.environ.items() if not key.upper().startswith(SETTINGS)}
    with tempfile.TemporaryDirectory(prefix="queuekit-demo-") as project:
        shutil.copy(Path(__file__).with_name("shop.py"), project)
        Path(project, ".env").touch()  # marks the project root
        for number, (title, command) in enumerate(STEPS, 1):
            console.print(f"\n{number}. {title}", style="bold")
            console.print(f"$ {command}", style="cyan")
            program, *arguments = command.split()
            if status := subprocess.call([*PROGRAMS[program], *arguments], cwd=project, env=env):
                return status
    console.print("\nThe jobs are in examples/demo/shop.py, and docs/jobs.md explains them.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
