"""The workers' metrics, summed up for charts and tables."""

from collections import defaultdict
from collections.abc import Mapping

from msgspec import Struct

from queuekit.metrics import Bucket, Figures, Series, quantile, total


class Summary(Struct):
    done: int
    retried: int
    failed: int
    wait_median: float | None
    wait_p95: float | None
    run_median: float | None
    run_p95: float | None

    @property
    def runs(self) -> int:
        return self.done + self.retried + self.failed


class Trends(Struct):
    points: dict[int, Summary]
    """By the time at which each bucket begins, the oldest first."""
    whole: Summary
    queues: dict[str, Summary]
    jobs: dict[str, Summary]
    """Both with the busiest first."""


def trends(buckets: Mapping[int, Bucket], queue: str | None = None, name: str = "") -> Trends:
    points = {}
    by_series: dict[Series, Figures] = defaultdict(Figures)
    for start, bucket in buckets.items():
        own = {
            (its_queue, its_name): figures
            for (its_queue, its_name), figures in bucket.items()
            if queue in (None, its_queue) and name in ("", its_name)
        }
        points[start] = _summary(total(own.values()))
        for series, figures in own.items():
            by_series[series].add(figures)
    whole = _summary(total(by_series.values()))
    return Trends(points, whole, _ranked(by_series, 0), _ranked(by_series, 1))


def _ranked(by_series: Mapping[Series, Figures], part: int) -> dict[str, Summary]:
    sums: dict[str, Figures] = defaultdict(Figures)
    for series, figures in by_series.items():
        sums[series[part]].add(figures)
    summaries = ((key, _summary(figures)) for key, figures in sums.items())
    return dict(sorted(summaries, key=lambda item: (-item[1].runs, item[0])))


def _summary(figures: Figures) -> Summary:
    times = (quantile(each, share) for each in (figures.wait, figures.run) for share in (0.5, 0.95))
    return Summary(figures.done, figures.retried, figures.failed, *times)
