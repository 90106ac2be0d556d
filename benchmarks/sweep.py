"""Finds the setting and the number of jobs with which a peer drains fastest."""

import sys
from dataclasses import replace

from benchmarks.contenders import Contender
from benchmarks.measures.drain import DRAIN
from benchmarks.results import format_figure
from benchmarks.stores import Server, empty_store
from benchmarks.trial import Sizes, Trial, TrialFailed

JOB_FACTORS = (0.5, 2)


def at_its_best(peer: Contender, store: str, server: Server, sizes: Sizes) -> Contender:
    """Each value gets one trial, and then the best value gets one with each other job count."""

    def rate(candidate: Contender) -> float:
        try:
            with empty_store(server) as env, Trial(candidate, store, sizes, env) as trial:
                trial.env["BENCH_MEASURE"] = DRAIN.name
                figure = DRAIN.run(trial)
        except TrialFailed as failure:
            print(f"{store} sweep {peer.name}: FAILED: {failure}", file=sys.stderr)
            return 0
        assert isinstance(figure, float)
        case = f"{candidate.values[0]}, {trial.jobs} jobs"
        print(f"{store} sweep {peer.name} ({case}): {format_figure(figure)}", file=sys.stderr)
        return figure

    def best_of(rated: list[tuple[float, Contender]]) -> tuple[float, Contender]:
        return max(rated, key=lambda pair: pair[0])

    candidates = [replace(peer, values=(value,)) for value in peer.values]
    first = _, best = best_of([(rate(each), each) for each in candidates])
    counts = () if sizes.jobs else (round(peer.jobs[store] * factor) for factor in JOB_FACTORS)
    candidates = [replace(best, jobs={store: count}) for count in counts]
    return best_of([first, *((rate(each), each) for each in candidates)])[1]
