"""Puts a whole run's results into docs/benchmarks.md, and its chart beside it."""

import platform
import textwrap

from benchmarks import pages, tables
from benchmarks.chart import bar_chart
from benchmarks.contenders import CONTENDERS
from benchmarks.environments import version
from benchmarks.measures.drain import DRAIN
from benchmarks.results import Result

CHART = "benchmarks.svg"


def write(results: list[Result], servers: list[str]) -> None:
    drains = [result for result in results if result.measure is DRAIN]
    (pages.DOCS / CHART).write_text(bar_chart(drains))
    software = ", ".join([platform.system(), f"Python {platform.python_version()}", *servers])
    parts = [
        textwrap.fill(f"{pages.stamp('make bench')} Software: {software}.", 100),
        f"![Jobs drained per second by each queue]({CHART})",
        *tables.sections(results),
        tables.settings(drains, {contender.name: version(contender) for contender in CONTENDERS}),
    ]
    pages.write("results", "\n\n".join(parts))
