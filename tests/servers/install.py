"""Installs servers from conda-forge: `python -m tests.servers.install [BUILD ...]`."""

import shutil
import subprocess
import sys

from .binaries import BUILDS, build_folder


def install(build: str) -> None:
    folder = build_folder(build)
    finished = folder / ".installed"
    if finished.exists():
        return
    if not shutil.which("micromamba"):
        sys.exit(f"Installing {build} needs micromamba on the PATH.")
    print(f"Installing {BUILDS[build]} in {folder}", flush=True)
    source = ["--override-channels", "--channel", "conda-forge", BUILDS[build]]
    subprocess.run(["micromamba", "create", "-qy", "--prefix", folder, *source], check=True)
    finished.touch()


if __name__ == "__main__":
    for name in sys.argv[1:] or BUILDS:
        install(name)
