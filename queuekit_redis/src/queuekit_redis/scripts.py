"""The Lua scripts, each joined from its own file and the files in `lua/prelude` that it uses."""

import re
from functools import cache
from hashlib import sha1
from pathlib import Path
from typing import NamedTuple

UNLISTED, DONE, FULL = 0, 1, 2
"""Replies of the scripts that store something. With `UNLISTED` or `FULL`, nothing has changed."""

_FOLDER = Path(__file__).parent / "lua"
_MARKS = ("queue", "buffering", "marks")
_LINES = (*_MARKS, "groups", "lines")
_DELETING = (*_LINES, "summaries", "deleting", "blocking")
_SIGNALLING = (*_DELETING, "signals", "storing", "delivering", "additions")
_SETTLING = ("results", "history", "full", "settling_done")
_LISTING = (*_MARKS, "locating", "describing", "ranges")
# Redis builds a script's functions at every call, so each script takes only the files it needs.
_PRELUDES = {
    "browse": _LISTING,
    "cancel": (*_LINES, "locating", "describing"),
    "counts": _LISTING,
    "drop_history": ("history",),
    "expire_results": ("results",),
    "find": (*_MARKS, "locating", "describing"),
    "history_index": ("history",),
    "mark_unlisted": ("queue", "results", "history"),
    "memory": ("queue", "results", "paging"),
    "migrate_2": (*_MARKS, "paging"),
    "push": (*_DELETING, "storing", "additions", "full"),
    "queues": ("format",),
    "read_history": ("history",),
    "read_records": ("records",),
    "read_results": ("results",),
    "read_signals": ("queue", "buffering", "summaries", "signals"),
    "reclaim": _LINES,
    "register": ("format",),
    "remove": (*_DELETING, "locating", "removing"),
    "replace_history": ("history", "full"),
    "reserve": _LINES,
    "revive": (*_LINES, "blocking"),
    "scan": _LISTING,
    "scan_records": ("records", "paging"),
    "scan_results": ("results", "paging"),
    "settle": (
        *_SIGNALLING,
        "locating",
        "removing",
        *_SETTLING,
        "settling_checks",
        "settling_outcomes",
    ),
    "settle_plain": ("queue", "buffering", "summaries", "deleting", *_SETTLING),
    "signal": _SIGNALLING,
    "survey": ("queue",),
    "write_records": ("records", "format"),
}


class Script(NamedTuple):
    source: bytes
    sha: bytes


@cache
def script(name: str) -> Script:
    preludes = (f"prelude/{each}" for each in ("base", *_PRELUDES.get(name, ())))
    files = *preludes, "settle" if name == "settle_plain" else name
    source = b"\n".join((_FOLDER / f"{file}.lua").read_bytes() for file in files)
    return Script(source, sha1(source, usedforsecurity=False).hexdigest().encode())


@cache
def required_commands() -> list[str]:
    """The commands that the scripts cannot do without. They send the others with `pcall`."""
    sources = "".join(path.read_text("utf-8") for path in _FOLDER.rglob("*.lua"))
    return sorted(set(re.findall(r"\b(?:call|later)\('([A-Z]+)'", sources)))
