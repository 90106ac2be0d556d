"""A run's result, for the terminal and for the table in the docs."""

import os
import platform
from pathlib import Path

from tests.chaos.run import ROOT, Result

PAGE = ROOT / "docs/chaos.md"


def describe(result: Result) -> str:
    verdict = result.verdict
    lines = [
        f"{result.server}: {verdict.accepted:,} jobs through {len(result.faults)} faults "
        f"in {result.seconds:.0f} s.",
        f"{verdict.lost:,} lost, {verdict.failed:,} failed, {verdict.retries:,} retries.",
        f"{verdict.records.total():,} records in the history, "
        f"{verdict.records['cancelled']:,} of them of cancelled jobs.",
        f"{verdict.duplicates.total():,} duplicates traced, {verdict.unexplained:,} unexplained.",
        *(f"{count:>9,}  {kind}" for kind, count in verdict.duplicates.most_common()),
        *verdict.problems[:10],
        f"FAILED, with {len(verdict.problems):,} problems." if verdict.problems else "Passed.",
    ]
    return "\n".join(lines)


def write(page: Path, store: str, seed: int, result: Result) -> None:
    """Replaces the store's row in the table of results, or adds one."""
    verdict = result.verdict
    duplicates = verdict.duplicates.total() + verdict.unexplained
    counts = verdict.accepted, len(result.faults), verdict.lost, duplicates, verdict.unexplained
    cells = [
        f"`{store}`",
        result.server,
        *(f"{count:,}" for count in counts),
        "failed" if verdict.problems else "passed",
        f"{result.seconds:.0f} s",
        str(seed),
        f"{os.cpu_count()} cores, {platform.system()} {platform.machine()}",
    ]
    lines = page.read_text().splitlines()
    first = next(n for n, line in enumerate(lines) if line.startswith("| `--store` |")) + 2
    end = next((n for n in range(first, len(lines)) if not lines[n].startswith("|")), len(lines))
    rows = {line.split("|")[1].strip(): line for line in lines[first:end]}
    rows[cells[0]] = f"| {' | '.join(cells)} |"
    page.write_text("\n".join([*lines[:first], *rows.values(), *lines[end:], ""]))
