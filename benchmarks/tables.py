"""Results as Markdown, aligned so that the same text reads well in a terminal."""

from collections.abc import Sequence

from benchmarks.contenders import CONTENDERS
from benchmarks.measure import Measure
from benchmarks.results import Result, format_figure
from benchmarks.stores import STORES


def sections(measures: list[Measure], results: list[Result]) -> dict[Measure, str]:
    """A heading and a table for each of these measures that has results."""
    return {
        measure: f"### {measure.title}\n\n"
        + (
            _cases_table(measure, rows)
            if measure.columns
            else _measure_table(measure, rows, results)
        )
        for measure in measures
        if (rows := [result for result in results if result.measure is measure])
    }


def settings() -> str:
    rows = [[contender.title, contender.setting] for contender in CONTENDERS]
    return _table(["Queue", "Setting"], rows, text_columns=2)


def _cases_table(measure: Measure, rows: list[Result]) -> str:
    cells = [
        [STORES[row.store], case, *map(format_figure, figures)]
        for row in rows
        for case, figures in row.median_cases().items()
    ]
    return _table(["Store", "Case", *measure.columns], cells, text_columns=2)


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
    return _table(header, cells, text_columns=2)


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
