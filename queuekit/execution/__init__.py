"""Runs one job: for a runner, the `sync` connection, `FakeQueue` and Django's Tasks alike."""

from queuekit.execution.executor import announce, execute, finish, guards, observers
from queuekit.execution.run_result import RunResult
from queuekit.jobs.running import Run

__all__ = ["Run", "RunResult", "announce", "execute", "finish", "guards", "observers"]
