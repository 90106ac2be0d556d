"""One run: start the store and the fleet, deal out the faults, drain, and audit."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from random import Random
from time import monotonic

from queuekit.contracts import BATCH_JOBS, Backend, StoredJob
from queuekit.settings.connections import Configuration
from tests.chaos import faults, ledger, workloads
from tests.chaos.audit import Verdict, audit
from tests.chaos.evidence import Evidence
from tests.chaos.fleet import Fleet
from tests.support import Project, Store, stores, wait_until

ROOT = Path(__file__).parents[2]

_SECONDS_A_FAULT = 0.5
_MOST_JOBS_A_SECOND = 20_000
_LONGEST_BACKLOG = 30_000
_PATIENCE = 90


@dataclass
class Result:
    verdict: Verdict
    faults: list[faults.Fault]
    server: str
    seconds: float


def run(
    store_name: str,
    jobs: int,
    fault_count: int,
    seed: int,
    folder: Path,
    *,
    names: Sequence[str] = (),
    flaw: str = "",
    progress: Callable[[int, int], None] = lambda jobs, faults: None,
) -> Result:
    """`folder` is empty, and is left with the ledger, the faults and the processes' logs."""
    names, file = names or workloads.names(), folder / ledger.FILE
    file.touch()
    with ExitStack() as stack:
        server = stack.enter_context(stores.new_server(store_name, durable=True))
        store = Store.on(server, store_name)
        project = stack.enter_context(closing(Project(folder, store.env | _settings(file, flaw))))
        backend = Configuration(store.env, folder, {}).connection().backend
        stack.enter_context(closing(backend)).migrate()
        version = next(each.text for each in backend.diagnose() if each.topic == "version")
        rate = min(jobs / max(fault_count * _SECONDS_A_FAULT, 1), _MOST_JOBS_A_SECOND)
        fleet, began = Fleet(project, store, stack, names, seed, rate), monotonic()
        for host in fleet.hosts:
            host.start()
        done = _strike(fleet, folder, jobs, fault_count, Random(seed), progress)
        (folder / "faults.txt").write_text("".join(f"{fault}\n" for fault in done))
        problems = _drain(fleet, folder, backend)
        seconds = monotonic() - began
        failed = _remove_failed(backend)
        problems += [f"The store still holds {what}." for what in _remains(store, backend)]
    evidence = Evidence(file, failed)
    verdict = audit(evidence, done)
    verdict.problems += problems
    for name in names:
        verdict.problems += workloads.load(name).check(evidence)
    return Result(verdict, done, version, seconds)


def _settings(file: Path, flaw: str) -> dict[str, str]:
    return {
        "PYTHONPATH": str(ROOT),
        "CHAOS_LEDGER": str(file),
        "CHAOS_FLAW": flaw,
        "QUEUE_VISIBILITY_TIMEOUT_SECONDS": str(faults.LEASE),
    }


def _strike(
    fleet: Fleet,
    folder: Path,
    jobs: int,
    count: int,
    random: Random,
    progress: Callable[[int, int], None],
) -> list[faults.Fault]:
    """Each fault is due at a number of finished jobs, and does not wait for the others to end."""
    plan = faults.plan(fleet.store.kind, count, random)
    due = sorted(random.uniform(0.02, 0.98) * jobs for _ in plan)
    tally, hold = ledger.Tally(folder / ledger.FILE), folder / ledger.HOLD
    struck: list[Future[faults.Fault]] = []
    finished, moved_at = 0, monotonic()
    with ThreadPoolExecutor(max(count, 1)) as pool:
        while len(struck) < count or tally[ledger.ACCEPTED] < jobs or not _over(struck):
            if finished < (finished := tally[ledger.FINISHED]):
                moved_at = monotonic()
            assert monotonic() - moved_at < _PATIENCE, f"no job has finished for {_PATIENCE} s"
            if len(struck) < count and finished >= due[len(struck)]:
                struck.append(pool.submit(plan[len(struck)], fleet, Random(random.random())))
            if tally[ledger.ACCEPTED] - finished > _LONGEST_BACKLOG + finished / 20:
                hold.touch()
            else:
                hold.unlink(missing_ok=True)
            progress(finished, len(struck))
            time.sleep(0.03)
    return [fault.result() for fault in struck]


def _over(struck: list[Future[faults.Fault]]) -> bool:
    return all(fault.done() for fault in struck)


def _drain(fleet: Fleet, folder: Path, backend: Backend) -> list[str]:
    def drained() -> bool:
        time.sleep(0.1)
        return not backend.survey().waits

    (folder / ledger.STOP).touch()
    codes = {host: host.process.wait(_PATIENCE) for host in fleet.producers}
    wait_until(drained, _PATIENCE, lambda: f"the store to drain: {backend.counts()}")
    for host in fleet.workers:
        fleet.wait_until_working(host)
    codes |= {host: host.process.stop() for host in fleet.workers}
    return [
        f"{host.name} exited with {code}: {host.process.output[-2000:]}"
        for host, code in codes.items()
        if code
    ]


def _remove_failed(backend: Backend) -> list[StoredJob]:
    failed = []
    for queue in backend.counts():
        while page := backend.browse(queue, "failed", 0, BATCH_JOBS):
            assert backend.remove(queue, "failed", [job.id for job in page])
            failed += page
    return failed


def _remains(store: Store, backend: Backend) -> list[str]:
    """Asked of the server itself as well, which sees what the backend has lost track of."""
    remains = [f"{counts} in {queue}" for queue, counts in backend.counts().items()]
    if store.kind == "redis":
        keys = store.server.execute("KEYS", "*")
        return remains + [key for key in keys if "{@}" not in key and not key.endswith(":meta")]
    table = f"{store.prefix}{'.' if store.kind == 'postgres' else '_'}jobs"
    return remains + [f"row {id}" for (id,) in store.server.execute(f"SELECT id FROM {table}")]
