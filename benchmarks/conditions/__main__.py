import argparse
import sys

from benchmarks import pages, tables
from benchmarks.conditions import (
    celery_tasks,
    crash,
    durable,
    fleet,
    history,
    idle,
    large_store,
    long_transaction,
    many_queues,
    recovery,
    released,
    scale,
    schedules,
    steady,
    throughput,
)
from benchmarks.stores import STORES, forget_settings, new_server

CASES = {
    "backlogs": throughput.backlogs,
    "shapes": throughput.shapes,
    "slow-jobs": throughput.slow_jobs,
    "operating": throughput.operating,
    "idle": idle.measure,
    "steady": steady.measure,
    "recovery": recovery.measure,
    "celery": celery_tasks.measure,
    "crash": crash.measure,
    "durable-steps": durable.steps,
    "durable-waiting": durable.waiting,
    "fleet": fleet.measure,
    "long-transaction": long_transaction.measure,
    "scale": scale.measure,
    "scale-cluster": scale.on_a_cluster,
    "schedules": schedules.measure,
    "many-queues": many_queues.measure,
    "released": released.measure,
    "history": history.measure,
    "large-store": large_store.measure,
}


def measure(case: str, stores: list[str]) -> str:
    rows: dict[str, dict[str, str]] = {}
    for store in stores:
        with new_server(store) as server:
            for title, figure in CASES[case](server):
                rows.setdefault(title, {})[store] = figure
                print(f"{store}: {title}: {figure}", file=sys.stderr)
    return tables.by_store("", rows)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.conditions")
    parser.add_argument("cases", nargs="+", choices=CASES, metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--store", action="append", choices=STORES, help="default: all")
    parser.add_argument("--write", action="store_true", help="put each table in docs/")
    options = parser.parse_args()
    forget_settings()
    for case in options.cases:
        table = measure(case, options.store or list(STORES))
        print(table, end="\n\n", flush=True)
        if options.write:
            flags = [f"--store {store}" for store in options.store or ()]
            stamp = pages.stamp(" ".join([parser.prog, case, *flags]))
            pages.write(case, f"{table}\n\n{stamp}")


main()
