"""A program that runs in the background of a test."""

import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from tests.servers.lifetime import Tether
from tests.servers.process import is_alive
from tests.servers.waiting import wait_until


class Process:
    """Runs in its own session, with both output streams in one file."""

    def __init__(
        self, command: Sequence[str], folder: Path, env: Mapping[str, str], log: Path
    ) -> None:
        self.command, self._log = command, log
        with log.open("ab") as output:
            self._popen = subprocess.Popen(
                command,
                cwd=folder,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self.pid = self._popen.pid
        self._tether = Tether.to_group(self.pid)

    @property
    def output(self) -> str:
        return self._log.read_text(errors="replace")

    @property
    def returncode(self) -> int | None:
        return self._popen.poll()

    @property
    def running(self) -> bool:
        return self.returncode is None

    def signal(self, number: int, *, group: bool = False) -> None:
        if group:
            os.killpg(self.pid, number)
        else:
            self._popen.send_signal(number)

    def wait(self, timeout: float = 60) -> int:
        """Waits for the exit, and gives its code."""
        wait_until(lambda: not self.running, timeout, f"process {self.pid} to exit")
        return self._popen.returncode

    def stop(self, timeout: float = 60) -> int:
        self.signal(signal.SIGTERM)
        return self.wait(timeout)

    def wait_for_output(self, text: str, timeout: float = 30) -> None:
        wait_until(lambda: not self.running or text in self.output, timeout, f"output {text!r}")
        assert text in self.output, f"exited with {self.returncode} before printing {text!r}"

    def runners(self) -> list[int]:
        """The pids of its living children."""
        return [child.pid for child in self._children(recursive=False) if is_alive(child)]

    def kill(self) -> None:
        """Kills it and all its descendants at once, as when a machine dies."""
        descendants = self._children(recursive=True)
        # macOS refuses to signal a group that holds only zombies.
        with suppress(ProcessLookupError, PermissionError):
            self.signal(signal.SIGKILL, group=True)
        for process in descendants:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self._popen.wait()

    def close(self) -> None:
        self.kill()
        self._tether.release()

    def _children(self, *, recursive: bool) -> list[psutil.Process]:
        try:
            return psutil.Process(self.pid).children(recursive) if self.running else []
        except psutil.NoSuchProcess:
            return []
