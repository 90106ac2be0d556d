"""The life cycle that every server shares."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from .lifetime import Scratch
from .ports import Port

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
