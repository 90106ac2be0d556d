"""The figures of one run, and how they compare."""

import statistics
from dataclasses import dataclass, field

from benchmarks.contenders import QUEUEKIT, Contender
from benchmarks.measure import Cases, Measure


@dataclass
class Result:
    """One measure of one contender on one store, over the repeats."""

    measure: Measure
    store: str
    contender: Contender
    figures: list[float] = field(default_factory=list)
    cases: list[Cases] = field(default_factory=list)
    failed: bool = False

    @property
    def median(self) -> float:
        return statistics.median(self.figures)

    def median_cases(self) -> Cases:
        return {
            name: tuple(map(statistics.median, zip(*(c[name] for c in self.cases), strict=True)))
            for name in self.cases[0]
        }

    def ratio(self, results: "list[Result]") -> float | None:
        """queuekit's lead over this peer, or this variant's share of its baseline measure."""
        baseline = self.measure.baseline
        if self.contender is QUEUEKIT and baseline is None:
            return None
        wanted = (baseline or self.measure, self.store, QUEUEKIT)
        for other in results:
            if (other.measure, other.store, other.contender) == wanted:
                ratio = self.median / other.median if baseline else other.median / self.median
                return 1 / ratio if self.measure.lower_is_better else ratio
        return None


def format_figure(figure: float) -> str:
    """Three significant digits, which is already more than two runs agree on."""
    if figure == round(figure) and abs(figure) < 10_000:  # a count
        return f"{figure:,.0f}"
    return f"{float(f'{figure:.3g}'):,.0f}" if abs(figure) >= 99.95 else f"{figure:#.3g}"
