"""The geometry of the overview's charts, on a canvas of 100 by 100 that the page stretches."""

from collections.abc import Callable, Mapping, Sequence
from itertools import groupby

from msgspec import Struct

from queuekit.admin.trends import Summary
from queuekit.dashboard import formats

_COUNTS = [digit * 10**power for power in range(13) for digit in (2, 4, 6, 10)]
_TIMES = [
    *(digit * 10.0**power for power in range(-5, 1) for digit in (2, 4, 6, 10)),
    *(20, 40, 60, 120, 240, 600, 1200, 2400, 7200, 14400, 43200, 86400, 345600, 1728000),
]


class Mark(Struct):
    label: str
    style: str
    path: str
    summary: str
    """Over the whole period."""


class Chart(Struct):
    title: str
    unit: str
    kind: str
    marks: list[Mark]
    levels: list[str]
    """The labels of the top, the middle and the bottom."""
    readings: list[tuple[int, str]]
    """For each bucket: when it begins, and its values."""
    empty: bool


_Line = tuple[str, str, str]
"""A label, a style, and a field of `Summary`."""


def charts(points: Mapping[int, Summary], whole: Summary, per: str) -> list[Chart]:
    def times(of: str) -> list[_Line]:
        return [("p95", "second", f"{of}_p95"), ("Median", "first", f"{of}_median")]

    failures = [("Failed", "bad", "failed"), ("Retried", "warn", "retried")]
    return [
        _chart("Throughput", f"jobs {per}", "bars", [("Done", "first", "done")], points, whole),
        _chart("Failures", f"runs {per}", "bars", failures, points, whole),
        _chart("Wait time", "from ready to reserved", "lines", times("wait"), points, whole),
        _chart("Run time", "from started to ended", "lines", times("run"), points, whole),
    ]


def _chart(
    title: str,
    unit: str,
    kind: str,
    lines: list[_Line],
    points: Mapping[int, Summary],
    whole: Summary,
) -> Chart:
    bars = kind == "bars"
    show: Callable[[float], str] = formats.number if bars else formats.duration
    series = [[getattr(point, field) for point in points.values()] for *_, field in lines]
    columns = list(zip(*series, strict=True))
    most = max((sum if bars else max)(value or 0 for value in column) for column in columns)
    top = next((step for step in (_COUNTS if bars else _TIMES) if step >= most), most)
    paths = _stacked(series, top) if bars else [_line(values, top) for values in series]
    marks = [
        Mark(label, style, path, show(getattr(whole, field)))
        for (label, style, field), path in zip(lines, paths, strict=True)
    ]
    readings = [
        (start, "\n".join(f"{m.label} {show(v)}" for m, v in zip(marks, column, strict=True)))
        for start, column in zip(points, columns, strict=True)
    ]
    levels = [(formats.compact if bars else show)(level) for level in (top, top / 2)]
    return Chart(title, unit, kind, marks, [*levels, "0"], readings, not most)


def _stacked(series: Sequence[Sequence[int]], top: float) -> list[str]:
    width = 100 / len(series[0])
    floors, paths = [100.0] * len(series[0]), []
    for values in series:
        path = ""
        for index, value in enumerate(values):
            if value:
                height, left = max(100 * value / top, 1), (index + 0.14) * width
                path += f"M{left:.2f} {floors[index]:.1f}"
                path += f"v-{height:.1f}h{width * 0.72:.2f}v{height:.1f}z"
                floors[index] -= height
        paths.append(path)
    return paths


def _line(values: Sequence[float | None], top: float) -> str:
    """Broken where nothing ran. A lone value is a short dash."""
    width, path = 100 / len(values), ""
    for _, run in groupby(enumerate(values), lambda item: item[1] is None):
        spots = [((i + 0.5) * width, 100 - 100 * v / top) for i, v in run if v is not None]
        if len(spots) == 1:
            spots = [(spots[0][0] + side * width / 4, spots[0][1]) for side in (-1, 1)]
        if spots:
            path += "M" + "L".join(f"{x:.2f} {y:.1f}" for x, y in spots)
    return path
