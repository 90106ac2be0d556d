"""The Lua scripts, each joined to the preludes that it uses."""

from functools import cache
from hashlib import sha1
from pathlib import Path
from typing import NamedTuple

_FOLDER = Path(__file__).parent / "lua"
_INSPECTING = {"browse", "counts", "find", "remove"}


class Script(NamedTuple):
    source: bytes
    sha: bytes


@cache
def script(name: str) -> Script:
    parts = ["prelude", *(["inspecting"] if name in _INSPECTING else []), name]
    source = b"\n".join((_FOLDER / f"{part}.lua").read_bytes() for part in parts)
    return Script(source, sha1(source, usedforsecurity=False).hexdigest().encode())
