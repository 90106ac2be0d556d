"""The Lua scripts, each joined to the preludes that it uses."""

from functools import cache
from hashlib import sha1
from pathlib import Path
from typing import NamedTuple

_FOLDER = Path(__file__).parent / "lua"
_JOBS = ("groups", "lines")
_PRELUDES = {
    **dict.fromkeys(("reclaim", "reserve", "revive", "survey"), _JOBS),
    **dict.fromkeys(("push", "settle"), (*_JOBS, "storing")),
    **dict.fromkeys(("browse", "counts", "find", "remove"), (*_JOBS, "inspecting")),
    "push next": (*_JOBS, "storing", "even_if_full"),
}


class Script(NamedTuple):
    source: bytes
    sha: bytes


@cache
def script(name: str) -> Script:
    parts = [*(f"prelude/{part}" for part in ("base", *_PRELUDES.get(name, ()))), name.split()[0]]
    source = b"\n".join((_FOLDER / f"{part}.lua").read_bytes() for part in parts)
    return Script(source, sha1(source, usedforsecurity=False).hexdigest().encode())
