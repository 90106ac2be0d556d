"""The Lua scripts, each joined from the files that it uses."""

from functools import cache
from hashlib import sha1
from pathlib import Path
from typing import NamedTuple

_FOLDER = Path(__file__).parent / "lua"
_LINES = ("prelude/keys", "prelude/groups", "prelude/lines")
_STORING = (*_LINES, "prelude/storing")
_INSPECTING = (*_LINES, "prelude/inspecting")
_FILES = {
    # Redis builds a script's functions at every call, which would take longer than this one's work.
    "push plain": ("push",),
    "push": (*_STORING, "push"),
    "push next": (*_STORING, "prelude/even_if_full", "push"),
    "settle": (*_STORING, "settle"),
    **{name: (*_LINES, name) for name in ("reclaim", "reserve", "revive", "survey")},
    **{name: (*_INSPECTING, name) for name in ("browse", "counts", "find", "remove")},
}


class Script(NamedTuple):
    source: bytes
    sha: bytes


@cache
def script(name: str) -> Script:
    files = "prelude/base", *_FILES.get(name, ("prelude/keys", name))
    source = b"\n".join((_FOLDER / f"{file}.lua").read_bytes() for file in files)
    return Script(source, sha1(source, usedforsecurity=False).hexdigest().encode())
