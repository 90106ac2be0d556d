"""Clean-up that happens even if this process is killed."""

import shutil
import subprocess
import tempfile
from pathlib import Path


class Tether:
    """Runs a shell script when this process ends, however it ends, unless released first."""

    def __init__(self, script: str, *arguments: object) -> None:
        # `read` returns when the kernel closes our end of the pipe.
        self._shell = subprocess.Popen(
            ["/bin/sh", "-c", f"read _; {script}", "tether", *map(str, arguments)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    @classmethod
    def to_group(cls, leader: int, signal_name: str = "KILL") -> "Tether":
        return cls('kill -s "$1" -- "-$2"; kill -s CONT -- "-$2"', signal_name, leader)

    def release(self) -> None:
        with self._shell:
            self._shell.kill()


class Scratch:
    """A temporary folder."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="queuekit-"))
        # The pause lets the server that writes here die first.
        self._tether = Tether('sleep 1; rm -rf "$1"', self.path)

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)
        self._tether.release()
