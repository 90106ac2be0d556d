"""The flags of `queuekit work`, checked."""

import math
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Literal

from msgspec import Struct

from queuekit.contracts.retry import Rules
from queuekit.settings.connections import Connection


class Options(Struct, frozen=True):
    connection: str | None = None
    queues: tuple[str, ...] = ()
    """In strict order. Empty is every queue, in turn."""
    imports: tuple[str, ...] = ()
    processes: int = 1
    concurrency: int = 1
    id: str | None = None
    tries: int | None = None
    timeout: float | None = None
    max_jobs: int | None = None
    max_time: float | None = None
    memory: int | None = None
    """In bytes."""
    grace: float = 25.0
    stop_when_empty: bool = False
    log_format: Literal["text", "json"] = "text"
    quiet: bool = False
    balance: Literal["off", "simple", "auto"] = "off"
    min_processes: int = 1
    reload: bool = False
    metrics_host: str = "127.0.0.1"
    metrics_port: int | None = None

    def rules(self, connection: Connection) -> Rules:
        return Rules(
            self.tries or connection.max_attempts,
            self.timeout or Rules().timeout,
            connection.base_delay,
            connection.max_crashes,
        )


def default_processes() -> int:
    """The CPUs that this process may use, which in a container can be few of the machine's."""
    cpus = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    with suppress(OSError, ValueError):
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        cpus = min(cpus, math.ceil(quota / period))
    return min(cpus, 8)
