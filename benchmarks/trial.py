"""One run of one contender on an empty store: its processes, and the checks on its work."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from array import array
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

from benchmarks import environments
from benchmarks.contenders import Contender

PATIENCE_SECONDS = 120
SETTLE_SECONDS = 10

Ask = Callable[..., Any]


class TrialFailed(Exception):
    """The contender did not do all its work, so the trial has no figure."""


@dataclass(frozen=True)
class Sizes:
    jobs: int | None
    """Jobs to drain, in place of each contender's own number."""
    scale: float
    """Multiplies the length of every measure."""


class Trial:
    def __init__(self, contender: Contender, store: str, sizes: Sizes, env: dict[str, str]) -> None:
        self.contender = contender
        self.scale = sizes.scale
        self.jobs = max(2, sizes.jobs or round(contender.jobs[store] * sizes.scale))
        self.env = dict(os.environ) | environments.search_paths(contender) | env
        """For the producer and the worker. A measure may add to it before it starts either."""
        self.env["BENCH_SETTING"] = str(contender.values[0])
        self.worker: subprocess.Popen[str] | None = None
        self._driver = environments.driver_command(contender)
        self._producer: subprocess.Popen[str] | None = None

    def __enter__(self) -> Self:
        self._cleanup = contextlib.ExitStack()
        self._folder = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory()))
        self._log = self._cleanup.enter_context((self._folder / "log").open("a"))
        return self

    def __exit__(self, *error: object) -> None:
        self._cleanup.close()

    def use_adapter(self, name: str) -> None:
        """Call this before any process has started."""
        self._driver[-1] = name

    def ask(self, request: str, *arguments: object) -> Any:
        """Have the producer do something; the requests are the methods of `Driver`."""
        if self._producer is None:
            self._producer = self._spawn([*self._driver, "produce"], self.env, subprocess.PIPE)
        return self._ask(self._producer, request, *arguments)

    def start_shop(self, env: dict[str, str]) -> Ask:
        """Start an application of its own; the requests are the functions of `shop`."""
        command = [sys.executable, "-m", "benchmarks.shop"]
        shop = partial(self._ask, self._spawn(command, self.env | env, subprocess.PIPE))
        shop("cpu_seconds")  # It has made its table before the next one starts.
        return shop

    def _ask(self, producer: subprocess.Popen[str], request: str, *arguments: object) -> Any:
        assert producer.stdin and producer.stdout
        with contextlib.suppress(BrokenPipeError):
            os.write(producer.stdin.fileno(), f"{json.dumps([request, *arguments])}\n".encode())
        answer = producer.stdout.readline()
        if not answer:
            raise self._failure(f"the producer exited during {request!r}")
        return json.loads(answer)

    def start_worker(self, jobs: int, flags: Sequence[str] | None = None) -> None:
        """Start a worker that expects the jobs numbered from 0 to `jobs - 1`."""
        flags = self.contender.flags if flags is None else flags
        env = self.env | {"BENCH_JOBS": str(jobs)}
        self.worker = self._spawn([*self._driver, "work", *flags], env, self._log.fileno())

    def stop_worker(self) -> None:
        assert self.worker
        _stop(self.worker)
        self.worker = None

    def starts(self, *, drained: bool = True) -> Sequence[float]:
        """When each job started, once all have run and, if `drained`, been acknowledged."""
        report = self._folder / "starts"
        self._wait(report.exists, "not every job ran", PATIENCE_SECONDS)
        starts = array("d", report.read_bytes())
        report.unlink()
        if missed := starts.count(0.0):
            raise self._failure(f"{missed} jobs had not run when others had run twice")
        if drained:
            self.wait_until_empty()
        return starts

    def wait_until_empty(self) -> None:
        self._wait(lambda: not self.ask("unfinished"), "jobs stayed unfinished", SETTLE_SECONDS)

    def expect_stored(self, jobs: int, ask: Ask | None = None) -> None:
        if (stored := (ask or self.ask)("unfinished")) != jobs:
            raise self._failure(f"{jobs} jobs were dispatched, but the store holds {stored}")

    def expect_at_least(self, jobs: int) -> None:
        if (stored := self.ask("unfinished")) < jobs:
            raise self._failure(f"the backlog ran out: the store holds {stored} jobs")

    def _wait(self, condition: Callable[[], bool], problem: str, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while not condition():
            if self.worker and self.worker.poll() is not None:
                raise self._failure(f"the worker exited with {self.worker.returncode}")
            if time.monotonic() > deadline:
                raise self._failure(f"{problem} (waited {seconds} s)")
            time.sleep(0.05)

    def _spawn(self, command: list[str], env: dict[str, str], stdout: int) -> subprocess.Popen[str]:
        process = subprocess.Popen(
            command,
            cwd=self._folder,
            env=env,
            stdin=subprocess.PIPE,
            stdout=stdout,
            stderr=self._log,
            text=True,
            start_new_session=True,
        )
        self._cleanup.enter_context(process)
        self._cleanup.callback(_stop, process)
        return process

    def _failure(self, problem: str) -> TrialFailed:
        last_lines = (self._folder / "log").read_text(errors="replace").splitlines()[-15:]
        return TrialFailed("\n    ".join([problem, *last_lines]))


def _stop(process: subprocess.Popen[str]) -> None:
    """End a process and its children. Some peers take seconds to leave, so they get half of one."""
    process.terminate()
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(0.5)
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
