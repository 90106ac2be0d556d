"""Values as a page shows them. Templates escape whatever these return."""

import json
import time
from datetime import datetime
from typing import Any


def number(value: float) -> str:
    return f"{value:,.0f}" if value == round(value) else f"{value:,.2f}".rstrip("0")


def compact(value: float) -> str:
    for suffix, size in (("B", 1e9), ("M", 1e6), ("k", 1e3)):
        if value >= size * 0.9995:
            return f"{value / size:.3g}{suffix}"
    return f"{value:.3g}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "\N{EN DASH}"
    for unit, size, least in (("d", 86400, 2), ("h", 3600, 1), ("min", 60, 1), ("s", 1, 1)):
        if seconds >= size * least:
            value = seconds / size
            return f"{value:,.0f} {unit}" if value >= 10 else f"{value:.2g} {unit}"
    millis = max(seconds, 0) * 1000
    return f"{millis:.0f} ms" if millis >= 10 else f"{round(millis, 3):.2g} ms"


def relative(moment: datetime | float) -> str:
    ahead = (moment.timestamp() if isinstance(moment, datetime) else moment) - time.time()
    if abs(ahead) < 1:
        return "just now"
    span = duration(round(abs(ahead)))
    return f"in {span}" if ahead > 0 else f"{span} ago"


def clock(moment: datetime, seconds: bool = True) -> str:
    """In the moment's own zone, which it names."""
    return f"{moment:%a} {moment.day} {moment:%b, %H:%M{':%S' * seconds} %Z}"


def percent(part: float, whole: float | None) -> str:
    return f"{min(max(100 * part / whole, 0), 100) if whole else 0:.3g}%"


def as_json(value: Any, indent: int | None = None) -> str:
    return json.dumps(value, indent=indent, ensure_ascii=False)


def cut(text: str, most: int) -> str:
    return text if len(text) <= most else text[:most] + "\N{HORIZONTAL ELLIPSIS}"
