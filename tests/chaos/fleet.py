"""The workers and producers of a run, each with its own link to the store."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from threading import Lock

from tests.chaos import workloads
from tests.servers import Proxy
from tests.support import Process, Project, Store


class Host:
    """A place for one worker or producer, where a new one starts when the last is killed."""

    def __init__(
        self,
        name: str,
        arguments: Callable[["Host"], list[object]],
        project: Project,
        proxy: Proxy | None,
    ) -> None:
        self.name, self.proxy = name, proxy
        self.processes: list[Process] = []
        self.process_fault, self.link_fault = Lock(), Lock()
        self._arguments, self._project = arguments, project

    @property
    def process(self) -> Process:
        return self.processes[-1]

    def start(self) -> None:
        env = self.proxy.env if self.proxy else {}
        self.processes.append(self._project.start("-m", *self._arguments(self), env=env))


class Fleet:
    def __init__(
        self,
        project: Project,
        store: Store,
        stack: ExitStack,
        names: Sequence[str],
        seed: int,
        rate: float,
    ) -> None:
        imports = [word for name in names for word in ("--import", workloads.module_name(name))]
        work = ["tests.chaos.worker", "work", *imports]

        def host(name, arguments) -> Host:
            return Host(
                name,
                arguments,
                project,
                stack.enter_context(store.proxy()) if store.server.port else None,
            )

        def producing(place: Host) -> list[object]:
            own_seed = f"{seed} {place.name} {len(place.processes)}"
            return ["tests.chaos.producer", own_seed, rate / 2, *names]

        self.store = store
        self.store_fault = Lock()
        self.workers = [
            # One comes back under its old id, and the other leaves its leases to expire.
            host("worker a", lambda _: [*work, "--processes", 1, "--concurrency", 4, "--id", "a"]),
            host("worker b", lambda _: [*work, "--processes", 2, "--concurrency", 1]),
        ]
        self.producers = [host(f"producer {name}", producing) for name in "ab"]
        self.hosts = self.workers + self.producers

    def wait_until_working(self, worker: Host) -> None:
        """Until its first runner has loaded the jobs, which it then lists."""
        worker.process.wait_for_output(workloads.__name__, 90)
