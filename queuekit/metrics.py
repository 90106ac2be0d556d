"""Counts and timings by queue and job, in buckets that all workers add to.

Its size depends on neither the number of jobs nor that of workers.
"""

import math
from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

import msgspec
from msgspec import Struct

from queuekit.contracts import Records, Write

Series = tuple[str, str]
"""A queue, and a job's name."""
Period = Literal["hour", "day"]

OTHER = "(other)"
MOST_SERIES = 200
"""The most series in one bucket. Further names, and further queues, count as `OTHER`."""
_STEPS_PER_DOUBLING, _SHORTEST = 4, 1e-6
_RECORD_KIND = "history"
"""The stored name of the metrics. They have nothing to do with the history of finished jobs."""


class Span(NamedTuple):
    seconds: int
    buckets: int


SPANS: dict[Period, Span] = {"hour": Span(60, 60), "day": Span(1200, 72)}


class Figures(Struct, array_like=True):
    done: int = 0
    retried: int = 0
    """Runs that failed, and will be tried again."""
    failed: int = 0
    run: dict[int, float] = {}
    wait: dict[int, float] = {}
    """Histograms, by `step_of` the seconds."""

    def add(self, other: "Figures") -> None:
        self.done += other.done
        self.retried += other.retried
        self.failed += other.failed
        for own, more in ((self.run, other.run), (self.wait, other.wait)):
            for step, count in more.items():
                own[step] = own.get(step, 0) + count


Bucket = dict[Series, Figures]

_decode = msgspec.msgpack.Decoder(Bucket).decode


def step_of(seconds: float) -> int:
    return int(math.log2(max(seconds / _SHORTEST, 1)) * _STEPS_PER_DOUBLING)


def seconds_of(step: int) -> float:
    """The middle of a histogram's step, which is within 9% of every time in it."""
    return float(_SHORTEST * 2 ** ((step + 0.5) / _STEPS_PER_DOUBLING))


def count_times(histogram: dict[int, float], times: Sequence[float]) -> None:
    """Add every one of the times. Sorting them lets one search count all those of a step."""
    ordered, start = sorted(times), 0
    while start < len(ordered):
        step = step_of(ordered[start])
        end = bisect_left(ordered, _SHORTEST * 2 ** ((step + 1) / _STEPS_PER_DOUBLING), start + 1)
        histogram[step] = histogram.get(step, 0) + end - start
        start = end


def quantile(histogram: Mapping[int, float], share: float) -> float | None:
    left = sum(histogram.values()) * share
    for step in sorted(histogram):
        if (left := left - histogram[step]) <= 1e-9:
            return seconds_of(step)
    return None


def total(figures: Iterable[Figures]) -> Figures:
    whole = Figures()
    for each in figures:
        whole.add(each)
    return whole


def merge(bucket: Bucket, more: Bucket) -> Bucket:
    for series, figures in more.items():
        if series not in bucket and len(bucket) >= MOST_SERIES:
            has_queue = any(queue == series[0] for queue, _ in bucket)
            series = (series[0], OTHER) if has_queue else (OTHER, OTHER)
        bucket.setdefault(series, Figures()).add(figures)
    return bucket


def add(store: Records, more: Bucket, now: float) -> bool:
    """False, with nothing added, if another worker came between the read and the write."""
    spans = {_key(period, now): span for period, span in SPANS.items()}
    records = store.read_records(_RECORD_KIND, list(spans))
    seen = {key: record.value for key, record in records.items()}
    writes = []
    for key, span in spans.items():
        merged = msgspec.msgpack.encode(merge(_decode(seen[key]) if key in seen else {}, more))
        writes.append(
            Write(_RECORD_KIND, key, merged, span.seconds * (span.buckets + 1), seen.get(key))
        )
    return store.write_records(writes)


def read(store: Records, period: Period, now: float) -> dict[int, Bucket]:
    """The buckets by the time at which each begins, oldest first. The last is still filling."""
    seconds, count = SPANS[period]
    starts = [(int(now) // seconds - back) * seconds for back in reversed(range(count))]
    found = store.read_records(_RECORD_KIND, [_key(period, start) for start in starts])
    return {
        start: _decode(found[key].value) if (key := _key(period, start)) in found else {}
        for start in starts
    }


def _key(period: Period, time: float) -> str:
    return f"{period}:{int(time) // SPANS[period].seconds}"
