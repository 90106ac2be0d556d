"""Running a server's program."""

import os
import pwd
import signal
import subprocess
from abc import abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from .binaries import ServerMissing
from .container import Container, Image, docker_runs
from .lifetime import Tether
from .server import START_TIMEOUT, Server
from .waiting import wait_until


class ProcessServer(Server):
    """A server that is one program, run as a child of this process."""

    stop_signal = signal.SIGTERM
    discard_signal = signal.SIGKILL
    refuses_root = False

    folder: Path

    def __init__(self) -> None:
        super().__init__()
        self._prepared = False
        self._container: Container | None = None
        self._process: subprocess.Popen[bytes] | None = None

    @abstractmethod
    def _command(self) -> Sequence[object]: ...

    @abstractmethod
    def _answers(self) -> bool: ...

    @abstractmethod
    def _prepare(self) -> None:
        """Fills the folder before the first start, or raises `ServerMissing`."""

    def _image(self) -> Image | None:
        """What Docker can run in place of a missing program."""
        return None

    @property
    def pid(self) -> int:
        assert self._process, "the server is not running"
        return self._process.pid

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    @property
    def log(self) -> str:
        return (self.folder / "server.log").read_text(errors="replace")

    def start(self) -> None:
        if not self._prepared:
            self._set_up()
        if self._container:
            self._container.start()
            wait_until(self._answers, START_TIMEOUT, "the container to answer")
        elif not self.running:
            self._launch()

    def stop(self) -> None:
        self._end(self.stop_signal)

    def kill(self) -> None:
        self._end(signal.SIGKILL)

    def _set_up(self) -> None:
        self.folder, self.port = self._new_folder(), self._new_port()
        try:
            self._prepare()
        except ServerMissing as missing:
            image = None if missing.build else self._image()
            if not (image and docker_runs()):
                raise
            self._container = Container(image, self.port)
            self._cleanup.callback(self._container.remove)
        else:
            self._hand_over(self.folder)
            self._cleanup.callback(self._end, self.discard_signal)
        self._prepared = True

    def _launch(self) -> None:
        self.kill()  # Clears up after a server that died by itself.
        with (self.folder / "server.log").open("ab") as log:
            self._process = subprocess.Popen(
                [str(part) for part in self._command()],
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                **self._identity(),
            )
        self._tether = Tether.to_group(self.pid, self.discard_signal.name.removeprefix("SIG"))
        wait_until(lambda: not self.running or self._answers(), START_TIMEOUT, lambda: self.log)
        if not self.running:
            raise RuntimeError(f"{type(self).__name__} did not start:\n{self.log}")

    def _end(self, how: signal.Signals) -> None:
        if self._container:
            self._container.stop(gracefully=how == self.stop_signal)
        if self._process is None:
            return
        children = []
        if self.running:
            # Frozen, it cannot fork a child that the list misses.
            self._process.send_signal(signal.SIGSTOP)
            with suppress(psutil.NoSuchProcess):
                children = psutil.Process(self.pid).children(recursive=True)
            self._process.send_signal(how)
            self._process.send_signal(signal.SIGCONT)
        self._process.wait(START_TIMEOUT)
        for child in children:
            with suppress(psutil.NoSuchProcess):
                child.kill()
        wait_until(lambda: not any(map(is_alive, children)), message="the server's children live")
        self._tether.release()
        self._process = None

    def _identity(self) -> dict[str, Any]:
        if not (self.refuses_root and os.geteuid() == 0):
            return {}
        nobody = pwd.getpwnam("nobody")
        return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}

    def _hand_over(self, folder: Path) -> None:
        if identity := self._identity():
            for path in (folder, *folder.rglob("*")):
                os.chown(path, identity["user"], identity["group"])


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
