"""Writes figures into the docs, between the marks that each page has for them."""

import os
import platform
import re
from datetime import date
from pathlib import Path

import psutil

DOCS = Path(__file__).resolve().parent.parent / "docs"


def write(name: str, text: str) -> None:
    start, end = f"<!-- {name}:start -->", f"<!-- {name}:end -->"
    [page] = [page for page in DOCS.glob("*.md") if start in page.read_text()]
    before, _, after = re.split(f"{start}|{end}", page.read_text())
    page.write_text(f"{before}{start}\n\n{text}\n\n{end}{after}")


def stamp(command: str) -> str:
    memory = psutil.virtual_memory().total / 2**30
    hardware = f"{os.cpu_count()} cores of {_processor()} with {memory:.0f} GiB"
    return f"Measured on {date.today()} with `{command}`, on {hardware}."


def _processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.+)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return model[1] if model else platform.machine()
