import argparse
import signal
import sys
from collections.abc import Callable

from benchmarks import docs, environments, sweep, tables
from benchmarks.contenders import CONTENDERS, QUEUEKIT
from benchmarks.measures import MEASURES
from benchmarks.measures.drain import DRAIN
from benchmarks.results import Result, format_figure
from benchmarks.stores import STORES, Server, empty_store, forget_settings, new_server, version
from benchmarks.trial import Sizes, Trial, TrialFailed
from tests.servers import ServerMissing


def main() -> None:
    options = _parse_options()
    forget_settings()
    chosen = [measure for measure in MEASURES if measure.name in options.measures]
    results = [
        Result(measure, store, contender)
        for measure in MEASURES
        for store in STORES
        for contender in CONTENDERS
        if store in options.stores
        and contender.name in options.only
        and store in contender.jobs
        and any(
            measure in (each, each.baseline) and each.applies(contender, store) for each in chosen
        )
    ]
    if not results:
        sys.exit("None of those queues has those measures on those stores.")
    for result in results:
        environments.install(result.contender)

    servers, sizes = [], Sizes(options.jobs, options.scale)
    for store, title in STORES.items():
        if on_store := [result for result in results if result.store == store]:
            with new_server(store) as server:
                servers.append(f"{title} {version(server)}")
                for result in on_store:
                    if result.measure is DRAIN and result.contender is not QUEUEKIT:
                        result.contender = sweep.at_its_best(result.contender, store, server, sizes)
                for result in on_store * options.repeats:
                    _run_trial(result, server, sizes)

    passed = [result for result in results if not result.failed]
    print("", *tables.sections(passed), sep="\n\n")
    if failed := [result for result in results if result.failed]:
        sys.exit("\nFailed: " + "; ".join(map(_label, failed)))
    if options.write:
        docs.write(results, servers)


def _run_trial(result: Result, server: Server, sizes: Sizes) -> None:
    if result.failed:
        return
    try:
        with empty_store(server) as env, Trial(result.contender, result.store, sizes, env) as trial:
            trial.env["BENCH_MEASURE"] = result.measure.name
            figure = result.measure.run(trial)
    except TrialFailed as failure:
        result.failed = True
        print(f"{_label(result)}: FAILED: {failure}", file=sys.stderr)
        return
    if isinstance(figure, dict):
        result.cases.append(figure)
        shown = "; ".join(f"{case} {format_figure(row[0])}" for case, row in figure.items())
    else:
        result.figures.append(figure)
        shown = format_figure(figure)
    print(f"{_label(result)}: {shown} {result.measure.unit}", file=sys.stderr)


def _label(result: Result) -> str:
    return f"{result.store} {result.measure.name} {result.contender.name}"


def _parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks", description="Compare queuekit with other job queues."
    )
    for flag, names in {
        "--only": [contender.name for contender in CONTENDERS],
        "--stores": list(STORES),
        "--measures": [measure.name for measure in MEASURES],
    }.items():
        choices = f"any of {', '.join(names)} (default: all)"
        parser.add_argument(flag, type=_some_of(names), default=names, metavar="A,B", help=choices)
    parser.add_argument("--repeats", type=int, default=3, help="trials of each (default: 3)")
    parser.add_argument("--jobs", type=int, help="jobs to drain (default: each queue's own number)")
    parser.add_argument("--scale", type=float, default=1, help="multiplies each measure's length")
    parser.add_argument("--write", action="store_true", help="put a whole run's results in docs/")
    options = parser.parse_args()
    if options.repeats < 1 or options.scale <= 0 or (options.jobs is not None and options.jobs < 2):
        parser.error("--repeats must be at least 1, --jobs at least 2, and --scale above 0")
    if options.write and options != parser.parse_args(["--write"]):
        parser.error("--write takes no other flag: the docs show one whole run")
    return options


def _some_of(names: list[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        chosen = text.split(",")
        for name in chosen:
            if name not in names:
                raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(names)}")
        return chosen

    return parse


if __name__ == "__main__":
    # Leave by an exception, so that the servers and workers are stopped on the way out.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, frame: sys.exit(128 + number))
    try:
        main()
    except ServerMissing as missing:
        sys.exit(f"{missing}. Or leave that store out, with --stores.")
