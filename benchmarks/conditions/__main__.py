import argparse
import sys
from collections import defaultdict

from benchmarks.conditions import cases
from benchmarks.stores import STORES, new_server

CASES = {
    each.__name__.replace("_", "-"): each
    for each in (
        cases.backlogs,
        cases.shapes,
        cases.slow_jobs,
        cases.at_rest,
        cases.operating,
        cases.steady,
    )
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.conditions")
    parser.add_argument("--store", action="append", choices=STORES, help="default: all")
    parser.add_argument("--case", action="append", choices=CASES, help="default: all but steady")
    options = parser.parse_args()
    stores = options.store or list(STORES)
    table: dict[str, dict[str, str]] = defaultdict(dict)
    for store in stores:
        with new_server(store) as server:
            for case in options.case or [name for name in CASES if name != "steady"]:
                for title, figure in CASES[case](server):
                    table[title][store] = figure
                    print(f"{store}: {title}: {figure}", file=sys.stderr)
    print("| |", " | ".join(STORES[store] for store in stores), "|")
    print("|---|" + "--:|" * len(stores))
    for title, figures in table.items():
        print(f"| {title} |", " | ".join(figures.get(store, "") for store in stores), "|")


main()
