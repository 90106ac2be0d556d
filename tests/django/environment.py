"""A second environment, with Django 6, which needs a newer Python than queuekit does.

`python -m tests.django.environment` gets such a Python from conda-forge if the machine has none.
"""

import fcntl
import os
import re
import subprocess
import sys
from pathlib import Path

from uv import find_uv_bin

from tests.servers.binaries import ServerMissing, build_folder
from tests.servers.install import install

ROOT = Path(__file__).parents[2]
BUILD = "python312"
PACKAGES = ["-e", ".", "-e", "queuekit_sql[postgres]", "django>=6", "pytest-django"]


def find_python() -> Path | None:
    if sys.version_info >= (3, 12):
        return Path(sys.executable)
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    folders = [*sorted(pyenv.glob("versions/*/bin")), build_folder(BUILD) / "bin"]
    for folder in (*folders, *map(Path, os.get_exec_path())):
        for python in sorted(folder.glob("python3.*")):
            minor = re.fullmatch(r"python3\.(\d+)", python.name)
            # A shim of pyenv's is there even when its Python is not selected.
            if minor and int(minor[1]) >= 12 and not _run(python, "-V").returncode:
                return python
    return None


def prepare() -> Path:
    """Its interpreter. It is kept inside the main environment, so that later runs are quick."""
    if not (python := find_python()):
        raise ServerMissing("Django 6 needs Python 3.12: run `python -m tests.django.environment`")
    folder, uv = Path(sys.prefix, "django6"), find_uv_bin()
    with Path(sys.prefix, "django6.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        create = (
            [] if (folder / "bin/python").exists() else [("venv", "--clear", "-p", python, folder)]
        )
        for arguments in (*create, ("pip", "install", "-p", folder, *PACKAGES)):
            done = _run(uv, *arguments)
            assert not done.returncode, done.stderr
    return folder / "bin/python"


def _run(*command: object) -> subprocess.CompletedProcess[str]:
    return subprocess.run(list(map(str, command)), cwd=ROOT, capture_output=True, text=True)


if __name__ == "__main__" and not find_python():
    install(BUILD)
