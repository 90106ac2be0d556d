"""Everything that a command prints passes through here, where users' text is made harmless."""

import json
import logging
import os
import shutil
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime

import msgspec
import typer

from queuekit.text import printable

_GAP = "  "
_WIDEST_CELL = 200
_NARROWEST_LAST_COLUMN = 24
_COLORS = {
    "running": "green",
    "delayed": "blue",
    "waiting": "blue",
    "cancelling": "yellow",
    "failed": "red",
    "paused": "yellow",
}


def say(text: str = "") -> None:
    print(printable(text))


def note(text: str) -> None:
    """Print to standard error, so that the text stays out of the report."""
    sys.stdout.flush()
    print(printable(text), file=sys.stderr)


@contextmanager
def log_as_notes() -> Iterator[None]:
    """Send queuekit's log to standard error only, so the application's handlers spoil no report."""
    log, handler = logging.getLogger("queuekit"), logging.StreamHandler(sys.stderr)
    propagated, log.propagate = log.propagate, False
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.propagate = propagated


def as_json(value: object) -> None:
    print(json.dumps(msgspec.to_builtins(value), indent=2))


def as_json_list(values: Iterable[object]) -> None:
    """Print a JSON list with one item on each line, as the items arrive."""
    before = "[\n"
    for value in values:
        sys.stdout.write(f"{before}  {json.dumps(msgspec.to_builtins(value))}")
        before = ",\n"
    print("[]" if before == "[\n" else "\n]")


def section(title: str, text: str) -> None:
    print(f"\n{_styled(title, bold=True)}")
    for line in text.rstrip().split("\n"):
        print(_GAP + printable(line.expandtabs(4)))


def fields(values: dict[str, str]) -> None:
    width = max(map(len, values))
    for label, value in values.items():
        print(_styled(label.ljust(width), bold=True) + _GAP + printable(value))


def table(
    titles: Sequence[str], rows: Iterable[Sequence[str]], right: Collection[str] = ()
) -> None:
    """Print a table with one line for each row, so that ids can be copied and searched.

    A rich table would wrap them, and takes a minute over 100,000 rows.
    """
    from rich.cells import cell_len

    lines = [titles, *([_cell(text) for text in row] for row in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    if sys.stdout.isatty():
        room = shutil.get_terminal_size().columns - sum(len(_GAP) + each for each in widths[:-1])
        widths[-1] = min(widths[-1], max(room, _NARROWEST_LAST_COLUMN))
    for line in lines:
        cells = []
        for title, text, width in zip(titles, line, widths, strict=True):
            text = _cut(text, width)
            padding = " " * (width - cell_len(text))
            if line is titles:
                text = _styled(text, bold=True)
            elif title == "State" and text in _COLORS:
                text = _styled(text, color=_COLORS[text])
            cells.append(padding + text if title in right else text + padding)
        print(_GAP.join(cells).rstrip())


def duration(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:,.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"


def moment(at: datetime) -> str:
    return f"{at:%Y-%m-%d %H:%M:%S} UTC"


def reach(since: datetime | None) -> str:
    if since is None:
        return "The history of finished jobs is empty."
    return f"The history reaches back to {moment(since)}."


def _cell(text: str) -> str:
    return _cut(printable(text[: 5 * _WIDEST_CELL]), _WIDEST_CELL)


def _cut(text: str, width: int) -> str:
    if text.isascii() and len(text) <= width:
        return text
    from rich.cells import cell_len, set_cell_size

    return text if cell_len(text) <= width else set_cell_size(text, width - 3) + "..."


def _styled(text: str, *, bold: bool | None = None, color: str | None = None) -> str:
    plain = not sys.stdout.isatty() or os.environ.get("NO_COLOR") or os.getenv("TERM") == "dumb"
    return text if plain else typer.style(text, color, bold=bold)
