"""The life cycle that every server shares."""

import os
import pwd
import signal
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Self

import psutil

from .lifetime import Scratch, Tether
from .ports import Port
from .waiting import wait_until

START_TIMEOUT = 120

Options = Mapping[str, object]


class Server(ABC):
    """A throwaway store. `with` starts it, and on leaving ends it and deletes its data."""

    kind: str
    port: int

    def __init__(self) -> None:
        self._cleanup = ExitStack()

    @property
    @abstractmethod
    def url(self) -> str: ...

    @property
    def env(self) -> dict[str, str]:
        if self.kind == "redis":
            return {"QUEUE_CONNECTION": "redis", "REDIS_URL": self.url}
        return {"QUEUE_CONNECTION": "database", "DATABASE_URL": self.url}

    @abstractmethod
    def start(self) -> None:
        """Returns once the server answers. It keeps its port and data from start to start."""

    @abstractmethod
    def stop(self) -> None:
        """A clean shutdown."""

    @abstractmethod
    def kill(self) -> None:
        """A crash."""

    def restart(self) -> None:
        self.stop()
        self.start()

    def close(self) -> None:
        self._cleanup.close()

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _new_folder(self) -> Path:
        scratch = Scratch()
        self._cleanup.callback(scratch.remove)
        return scratch.path

    def _new_port(self) -> int:
        port = Port()
        self._cleanup.callback(port.release)
        return port.number


class ProcessServer(Server):
    """A server that is one program, run as a child of this process."""

    stop_signal = signal.SIGTERM
    discard_signal = signal.SIGKILL
    refuses_root = False

    folder: Path

    def __init__(self) -> None:
        super().__init__()
        self._prepared = False
        self._process: subprocess.Popen[bytes] | None = None

    @abstractmethod
    def _command(self) -> Sequence[object]: ...

    @abstractmethod
    def _answers(self) -> bool: ...

    def _prepare(self) -> None:
        """Fills the folder before the first start."""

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
        if self.running:
            return
        self.kill()
        if not self._prepared:
            self.folder, self.port = self._new_folder(), self._new_port()
            self._cleanup.callback(self._end, self.discard_signal)
            self._prepare()
            self._hand_over(self.folder)
            self._prepared = True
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

    def stop(self) -> None:
        self._end(self.stop_signal)

    def kill(self) -> None:
        self._end(signal.SIGKILL)

    def _end(self, how: signal.Signals) -> None:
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
