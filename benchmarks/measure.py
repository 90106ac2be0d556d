"""What a file under `measures/` declares."""

from collections.abc import Callable
from dataclasses import dataclass

from benchmarks.contenders import QUEUEKIT, Contender
from benchmarks.trial import Trial

Cases = dict[str, tuple[float, ...]]
"""For each case of a measure that has `columns`, a figure in each column."""


@dataclass(frozen=True)
class Measure:
    name: str
    title: str
    run: Callable[[Trial], float | Cases]
    applies: Callable[[Contender, str], bool] = lambda contender, store: True
    """Whether it is taken for this contender on this store."""
    unit: str = "jobs/s"
    lower_is_better: bool = False
    baseline: "Measure | None" = None
    """For a measure of queuekit alone: the measure that it is shown as a share of."""
    columns: tuple[str, ...] = ()
    """For a measure that compares cases within one trial: the titles of their figures."""


def queuekit_only(contender: Contender, store: str) -> bool:
    return contender is QUEUEKIT
