"""Writes a run's results into docs/benchmarks.md, and its chart beside it."""

import os
import platform
import re
import shlex
import sys
from datetime import date
from pathlib import Path

import psutil

from benchmarks import tables
from benchmarks.chart import bar_chart
from benchmarks.environments import ROOT
from benchmarks.measures.drain import DRAIN
from benchmarks.results import Result

PAGE = ROOT / "docs/benchmarks.md"
CHART = ROOT / "docs/benchmarks.svg"
START, END = "<!-- results:start -->", "<!-- results:end -->"


def write(results: list[Result], servers: list[str]) -> None:
    parts = [_conditions(servers)]
    if drains := [result for result in results if result.measure is DRAIN]:
        CHART.write_text(bar_chart(drains))
        parts.append(f"![Jobs drained per second by each queue]({CHART.name})")
    parts += [tables.figures(results), "### Versions and settings", tables.settings(results)]
    page = PAGE.read_text()
    before, after = page[: page.index(START)], page[page.index(END) :]
    PAGE.write_text("\n\n".join([before + START, *parts, after]))


def _conditions(servers: list[str]) -> str:
    command = shlex.join(["python", "-m", "benchmarks", *sys.argv[1:]])
    memory = psutil.virtual_memory().total / 2**30
    return (
        f"Measured on {date.today()} with `{command}`.\n"
        f"Hardware: {os.cpu_count()} cores of {_processor()}, {memory:.0f} GiB of memory.\n"
        f"Software: {platform.system()}, Python {platform.python_version()}, {', '.join(servers)}."
    )


def _processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.+)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return model[1] if model else platform.machine()
