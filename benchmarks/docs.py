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
from benchmarks.environments import ROOT, version
from benchmarks.measure import Measure
from benchmarks.measures import MEASURES
from benchmarks.measures.drain import DRAIN
from benchmarks.results import Result

PAGE = ROOT / "docs/benchmarks.md"
CHART = ROOT / "docs/benchmarks.svg"
START, END = "<!-- results:start -->", "<!-- results:end -->"
SECTION = re.compile(r"<!-- ([\w-]+) -->(.*?)(?=<!--|\Z)", re.DOTALL)


def write(measures: list[Measure], results: list[Result], servers: dict[str, str]) -> None:
    """Replace the sections of these measures, and keep those that other runs wrote."""
    page = PAGE.read_text()
    before, recorded, after = re.split(f"{START}|{END}", page)
    sections = dict(SECTION.findall(recorded))
    for measure, text in tables.sections(measures, results).items():
        rows = [result for result in results if result.measure is measure]
        if measure is DRAIN:
            CHART.write_text(bar_chart(rows))
            text += f"\n\n![Jobs drained per second by each queue]({CHART.name})"
        sections[measure.name] = f"{text}\n\n{_conditions(rows, servers)}"
    sections["settings"] = f"### Settings\n\n{tables.settings()}"
    names = [*(measure.name for measure in MEASURES), "settings"]
    parts = [f"<!-- {name} -->\n\n{sections[name].strip()}" for name in names if name in sections]
    PAGE.write_text("\n\n".join([before + START, *parts, END + after]))


def _conditions(rows: list[Result], servers: dict[str, str]) -> str:
    command = shlex.join(["python", "-m", "benchmarks", *sys.argv[1:]])
    memory = psutil.virtual_memory().total / 2**30
    contenders = {row.contender.title: row.contender for row in rows}
    software = [
        f"{platform.system()}, Python {platform.python_version()}",
        *dict.fromkeys(servers[row.store] for row in rows),
        *(f"{title} {version(contender)}" for title, contender in contenders.items()),
    ]
    return (
        f"Measured on {date.today()} with `{command}`.\n"
        f"Hardware: {os.cpu_count()} cores of {_processor()}, {memory:.0f} GiB of memory.\n"
        f"Software: {', '.join(software)}."
    )


def _processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.+)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return model[1] if model else platform.machine()
