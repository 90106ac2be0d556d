"""One run: start the store and the fleet, inject the faults, drain, and audit."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from random import Random
from time import monotonic

from queuekit.history.reading import NEWEST, HistoryReader
from queuekit.settings.connections import Configuration
from tests.chaos import ending, faults, ledger, workloads
from tests.chaos.audit import Verdict, audit
from tests.chaos.evidence import Evidence
from tests.chaos.fleet import Fleet
from tests.support import Project, Store, stores

ROOT = Path(__file__).parents[2]

_SECONDS_A_FAULT = 0.5
_MOST_JOBS_A_SECOND = 20_000
_LONGEST_BACKLOG = 30_000
_HISTORY = {"QUEUE_HISTORY_BYTES": "16GiB"}
"""The audit needs every record."""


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
        connection = Configuration(store.env | _HISTORY, folder, {}).connection()
        backend = connection.backend
        stack.enter_context(closing(backend)).migrate()
        version = next(each.text for each in backend.diagnose() if each.topic == "version")
        rate = min(jobs / max(fault_count * _SECONDS_A_FAULT, 1), _MOST_JOBS_A_SECOND)
        fleet, began = Fleet(project, store, stack, names, seed, rate), monotonic()
        for host in fleet.hosts:
            host.start()
        done = _inject(fleet, folder, jobs, fault_count, Random(seed), progress)
        (folder / "faults.txt").write_text("".join(f"{fault}\n" for fault in done))
        killed_producers = sum(len(host.processes) - 1 for host in fleet.producers)
        end = ending.finish(fleet, folder, connection, killed_producers)
        seconds = monotonic() - began
        evidence, history = Evidence(file, end.failed, end.drained_at), HistoryReader(backend)
        everything = history.walk(lambda block: range(block.count), None, NEWEST)
        verdict = audit(evidence, done, (record for _, record in everything if record))
    verdict.problems += [*history.damaged.values(), *end.problems]
    for name in names:
        verdict.problems += workloads.load(name).check(evidence)
    return Result(verdict, done, version, seconds)


def _settings(file: Path, flaw: str) -> dict[str, str]:
    return _HISTORY | {
        "PYTHONPATH": str(ROOT),
        "CHAOS_LEDGER": str(file),
        "CHAOS_FLAW": flaw,
        "QUEUE_VISIBILITY_TIMEOUT_SECONDS": str(faults.LEASE),
    }


def _inject(
    fleet: Fleet,
    folder: Path,
    jobs: int,
    count: int,
    random: Random,
    progress: Callable[[int, int], None],
) -> list[faults.Fault]:
    """Each fault is due at a number of finished jobs, and does not wait for the others to end."""
    plan = faults.plan(fleet.store.name, count, random)
    due = sorted(random.uniform(0.02, 0.98) * jobs for _ in plan)
    counts, hold = ledger.Counts(folder / ledger.FILE), folder / ledger.HOLD
    begun: list[Future[faults.Fault]] = []
    finished, moved_at = 0, monotonic()
    with ThreadPoolExecutor(max(count, 1)) as pool:
        while len(begun) < count or counts[ledger.ACCEPTED] < jobs or not _over(begun):
            if finished < (finished := counts[ledger.FINISHED]):
                moved_at = monotonic()
            assert monotonic() - moved_at < ending.PATIENCE, "jobs have stopped finishing"
            if len(begun) < count and finished >= due[len(begun)]:
                begun.append(pool.submit(plan[len(begun)], fleet, Random(random.random())))
            if counts[ledger.ACCEPTED] - finished > _LONGEST_BACKLOG + finished / 20:
                hold.touch()
            else:
                hold.unlink(missing_ok=True)
            progress(finished, len(begun))
            time.sleep(0.03)
    return [fault.result() for fault in begun]


def _over(begun: list[Future[faults.Fault]]) -> bool:
    return all(fault.done() for fault in begun)
