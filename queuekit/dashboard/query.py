"""A page's parameters, as its links write them and as people edit them."""

import re
from typing import cast

from starlette.exceptions import HTTPException
from starlette.requests import Request

from queuekit.admin.browsing import STATES, as_stored, is_id
from queuekit.admin.searching import Cursor, Filter
from queuekit.contracts import State
from queuekit.jobs.options import queue_name

_LONGEST = 300


def text(request: Request, name: str) -> str:
    value = request.query_params.get(name, "").strip()
    if len(value) > _LONGEST:
        raise HTTPException(400, f"The {name} parameter can have up to {_LONGEST} characters.")
    return value


def choice(request: Request, name: str, choices: tuple[str, ...], default: str = "") -> str:
    if (value := text(request, name).lower() or default) not in choices:
        raise HTTPException(400, f"The {name} must be one of {', '.join(choices)}.")
    return value


def queue(request: Request, *, required: bool = False) -> str | None:
    if not (name := text(request, "queue")) and not required:
        return None
    try:
        return queue_name(name)
    except ValueError as rule:
        raise HTTPException(400, f"The queue name {name!r} {rule}.") from None


def id(typed: str) -> str:
    """Empty if it cannot be one."""
    typed = typed.strip(" \"'`")
    return as_stored(typed) if is_id(typed) else ""


def filter(request: Request, default_state: str = "") -> Filter:
    state = cast(State, choice(request, "state", STATES, default_state))
    return Filter(state, queue(request), text(request, "q"), text(request, "cause"))


def parameters(wanted: Filter) -> dict[str, str | None]:
    return {"state": wanted.state, "queue": wanted.queue, "q": wanted.text, "cause": wanted.cause}


def cursor(request: Request, name: str) -> Cursor:
    pairs = re.findall(r"([^,]+):([0-9]{1,12})(?:,|$)", request.query_params.get(name, "")[:20_000])
    return {queue: int(passed) for queue, passed in pairs}


def cursor_text(cursor: Cursor) -> str:
    return ",".join(f"{queue}:{passed}" for queue, passed in cursor.items() if passed)


def number(request: Request, name: str) -> int:
    value = request.query_params.get(name, "")
    return int(value) if re.fullmatch("[0-9]{1,12}", value) else 0


def back(request: Request) -> str:
    """Where to go afterwards: one of the dashboard's own pages, whatever was asked for."""
    path = request.query_params.get("back", "")
    return path if re.fullmatch(r"/(?:[a-z]+(?:/\w+)?)?(?:\?[\w%+=&.~*-]*)?", path, re.A) else "/"
