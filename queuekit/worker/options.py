"""The flags of `queuekit work`, checked."""

import math
import os
import socket
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal

from msgspec import Struct

from queuekit.contracts.retry import Rules
from queuekit.settings.connections import Connection


class Options(Struct, frozen=True):
    connection: str | None = None
    queues: tuple[str, ...] = ()
    """The queues to serve, in order of priority. If it is empty, all queues are served in turn."""
    imports: tuple[str, ...] = ()
    celery: str | None = None
    """The Celery application whose tasks are served too."""
    processes: int = 1
    concurrency: int = 1
    id: str | None = None
    tries: int | None = None
    timeout: float | None = None
    max_jobs: int | None = None
    runner_jobs: int | None = None
    max_time: float | None = None
    memory: int | None = None
    """The memory at which a runner is replaced, in bytes."""
    grace: float = 25.0
    stop_when_empty: bool = False
    log_format: Literal["text", "json"] = "text"
    quiet: bool = False
    balance: Literal["off", "simple", "auto"] = "off"
    min_processes: int = 1
    reload: bool = False
    metrics_host: str = "127.0.0.1"
    metrics_port: int | None = None

    def worker_id(self, supervisor_pid: int) -> str:
        return self.id or f"{socket.gethostname()}:{supervisor_pid}"

    def rules(self, connection: Connection) -> Rules:
        return Rules(
            self.tries or connection.max_attempts,
            self.timeout or Rules().timeout,
            connection.base_delay,
            connection.max_crashes,
        )


def default_processes(root: Path = Path("/")) -> int:
    """Return the number of CPUs that this process may use, up to 8.

    In a container, that can be far fewer than the machine has.
    """
    cpus = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return min(cpus, 8, *_cpu_quotas(root))


def _cpu_quotas(root: Path) -> Iterator[int]:
    """The limits of this process's cgroup and of those above it, under cgroup v2 or v1."""
    groups = {Path()}  # A container sees its own group as the top one, whatever that is called.
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                group = Path(path.lstrip("/"))
                groups |= {group, *group.parents}
    v1 = "cpu.cfs_quota_us", "cpu.cfs_period_us"
    for mount, files in {"": ("cpu.max",), "cpu": v1, "cpu,cpuacct": v1}.items():
        for group in groups:
            folder = root / "sys/fs/cgroup" / mount / group
            with suppress(OSError, ValueError):  # No limit is spelled `max` in v2, and -1 in v1.
                text = " ".join((folder / name).read_text() for name in files)
                quota, period = map(int, text.split())
                if quota > 0:
                    yield math.ceil(quota / period)
