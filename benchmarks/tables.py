"""Results as Markdown, aligned so that the same text reads well in a terminal."""

from collections.abc import Sequence

from benchmarks.measure import Measure
from benchmarks.results import Result, format_figure
from benchmarks.stores import STORES


def sections(results: list[Result]) -> list[str]:
    """A heading and a table for each measure, and one for all the variants of a drain."""
    by_title: dict[str, list[Result]] = {}
    for result in results:
        measure = result.measure
        title = f"{measure.baseline.title} of other jobs" if measure.baseline else measure.title
        by_title.setdefault(title, []).append(result)
    return [f"### {title}\n\n{_table_of(rows, results)}" for title, rows in by_title.items()]


def settings(drains: list[Result], versions: dict[str, str]) -> str:
    rows = [
        [
            STORES[row.store],
            row.contender.title,
            versions[row.contender.name],
            row.contender.setting.format(row.contender.values[0]),
            f"{row.contender.jobs[row.store]:,}",
        ]
        for row in drains
    ]
    header = ["Store", "Queue", "Version", "Setting", "Jobs"]
    return "### Settings of the drains\n\n" + table(header, rows, text_columns=4)


def by_store(title: str, rows: dict[str, dict[str, str]]) -> str:
    """A column for each store that has a figure."""
    stores = [store for store in STORES if any(store in row for row in rows.values())]
    cells = [[name, *(row.get(store, "") for store in stores)] for name, row in rows.items()]
    return table([title, *map(STORES.__getitem__, stores)], cells, text_columns=1)


def _table_of(rows: list[Result], results: list[Result]) -> str:
    measure = rows[0].measure
    if measure.baseline:
        return _variants_table(rows, results)
    return _cases_table(measure, rows) if measure.columns else _peers_table(measure, rows)


def _variants_table(rows: list[Result], results: list[Result]) -> str:
    cells: dict[str, dict[str, str]] = {}
    for row in rows:
        share = f" ({ratio:.0%})" if (ratio := row.ratio(results)) else ""
        cells.setdefault(row.measure.title, {})[row.store] = format_figure(row.median) + share
    return by_store("Jobs/s, and share of the plain figure", cells)


def _cases_table(measure: Measure, rows: list[Result]) -> str:
    cells = [
        [STORES[row.store], case, *map(format_figure, figures)]
        for row in rows
        for case, figures in row.median_cases().items()
    ]
    return table(["Store", "Case", *measure.columns], cells, text_columns=2)


def _peers_table(measure: Measure, rows: list[Result]) -> str:
    header = ["Store", "Queue", f"Median, {measure.unit}", "Lowest", "Highest", "queuekit's lead"]
    cells = [
        [
            STORES[row.store],
            row.contender.title,
            *map(format_figure, (row.median, min(row.figures), max(row.figures))),
            f"{format_figure(lead)}x" if (lead := row.ratio(rows)) else "",
        ]
        for row in rows
    ]
    return table(header, cells, text_columns=2)


def table(header: list[str], rows: list[list[str]], text_columns: int) -> str:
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
