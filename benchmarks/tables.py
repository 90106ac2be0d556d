"""Results as Markdown, aligned so that the same text reads well in a terminal."""

from collections.abc import Sequence
from itertools import groupby

from benchmarks import environments
from benchmarks.contenders import CONTENDERS
from benchmarks.measure import Measure
from benchmarks.results import Result, format_figure
from benchmarks.stores import STORES


def figures(results: list[Result]) -> str:
    return "\n\n".join(
        _measure_table(measure, list(rows), results)
        for measure, rows in groupby(results, lambda result: result.measure)
    )


def settings(results: list[Result]) -> str:
    rows = [
        [contender.title, environments.version(contender), contender.setting]
        for contender in CONTENDERS
        if any(result.contender is contender for result in results)
    ]
    return _table(["Queue", "Version", "Setting"], rows, text_columns=3)


def _measure_table(measure: Measure, rows: list[Result], results: list[Result]) -> str:
    comparison = f"Share of {measure.baseline.name}" if measure.baseline else "queuekit's lead"
    header = ["Store", "Queue", f"Median, {measure.unit}", "Lowest", "Highest", comparison]
    cells = [
        [
            STORES[row.store],
            row.contender.title,
            *map(format_figure, (row.median, min(row.figures), max(row.figures))),
            _format_ratio(row.ratio(results), measure),
        ]
        for row in rows
    ]
    return f"### {measure.title}\n\n{_table(header, cells, text_columns=2)}"


def _format_ratio(ratio: float | None, measure: Measure) -> str:
    if ratio is None:
        return ""
    return f"{ratio:.0%}" if measure.baseline else f"{format_figure(ratio)}x"


def _table(header: list[str], rows: list[list[str]], text_columns: int) -> str:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]

    def line(cells: Sequence[str]) -> str:
        padded = (
            cell.ljust(width) if column < text_columns else cell.rjust(width)
            for column, (cell, width) in enumerate(zip(cells, widths, strict=True))
        )
        return f"| {' | '.join(padded)} |"

    rule = [
        "-" * width if column < text_columns else "-" * (width - 1) + ":"
        for column, width in enumerate(widths)
    ]
    return "\n".join(map(line, [header, rule, *rows]))
