"""A project with ready-made jobs, whose store the test reaches without starting a process."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path

from queuekit.contracts import Envelope, StoredJob
from queuekit.contracts.batching import batches
from queuekit.contracts.queues import SCHEDULES
from queuekit.contracts.spec import Headers
from queuekit.ids import new_id
from queuekit.settings.connections import Configuration
from tests.servers.waiting import wait_until

from .process import Process
from .project import Overrides, Project


class App:
    """The jobs are those of `sample_jobs.py`, as the module `jobs`."""

    def __init__(self, project: Project) -> None:
        self.project = project
        self.records, self.wait_for, self.cli = project.records, project.wait_for, project.cli
        project.write("jobs.py", Path(__file__).with_name("sample_jobs.py").read_text())
        self.backend = Configuration(project.env, project.path, {}).connection().backend

    def send(self, name: str, options: Mapping[str, object] | None = None, **arguments) -> str:
        return self.send_many(name, [arguments], **options or {})[0]

    def send_many(self, name: str, arguments: Iterable[dict], **options) -> list[str]:
        limits = {key: options.pop(key) for key in Headers.__struct_fields__ if key in options}
        options |= {"name": f"jobs.{name}", "headers": Headers(**limits).encode()}
        options.setdefault("queue", "default")
        jobs = [Envelope(new_id(), payload=json.dumps(a).encode(), **options) for a in arguments]
        for batch in batches(jobs):
            self.backend.push(batch)
        return [job.id for job in jobs]

    def worker(self, *flags: object, lease: float = 30, env: Overrides = None) -> Process:
        """With one process, unless the flags say otherwise."""
        env = {"QUEUE_VISIBILITY_TIMEOUT_SECONDS": str(lease), **(env or {})}
        return self.project.worker("--processes", 1, *flags, env=env)

    def drain(self, *flags: object, env: Overrides = None) -> Process:
        worker = self.worker("--stop-when-empty", *flags, env=env)
        assert worker.wait(150) == 0
        return worker

    def open(self, gate: str = "gate") -> None:
        """Let the jobs that wait at a gate go on."""
        (self.project.path / f"{gate}.open").touch()

    def job(self, id: str) -> StoredJob | None:
        return next(iter(self.backend.find([id])), None)

    def wait_until_in(self, state: str, id: str) -> StoredJob:
        wait_until(lambda: (job := self.job(id)) and job.state == state, 60, f"{id} to be {state}")
        return self.job(id)

    def counts(self, queue: str = "default") -> tuple[int, int, int, int]:
        """Ready, delayed, running and failed."""
        counts = self.backend.counts().get(queue)
        return (counts.ready, counts.delayed, counts.running, counts.failed) if counts else (0,) * 4

    def wait_for_counts(self, *counts: int, timeout: float = 60) -> None:
        wait_until(lambda: self.counts() == counts, timeout, lambda: f"{counts}: {self.counts()}")

    def wait_until_empty(self, timeout: float = 60) -> None:
        """Until it has no job, apart from the schedules' own."""

        def queues():
            return self.backend.counts().keys() - {SCHEDULES}

        wait_until(lambda: not queues(), timeout, lambda: str(self.backend.counts()))
