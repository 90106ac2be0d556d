"""Runs an earlier release from this repository's own history."""

import io
import os
import subprocess
import tarfile
from pathlib import Path

FORMAT_1 = "8ff36fc"
"""The last commit that wrote stored format 1."""
_PACKAGES = ("queuekit", "queuekit_redis/src", "queuekit_sql/src")


def extract(commit: str, folder: Path) -> dict[str, str]:
    """Returns the environment in which a project's commands run that commit's code."""
    command = ["git", "archive", commit, *_PACKAGES]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True)
    assert not done.returncode, f"This needs a clone that has {commit}: {done.stderr}"
    with tarfile.open(fileobj=io.BytesIO(done.stdout)) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(folder)
    paths = [folder, *(folder / each for each in _PACKAGES[1:])]
    return {"PYTHONPATH": os.pathsep.join(map(str, paths))}
