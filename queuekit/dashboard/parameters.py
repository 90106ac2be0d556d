"""A page's parameters, as its links write them and as people edit them."""

import math
import re
import time
from typing import cast

from starlette.exceptions import HTTPException
from starlette.requests import Request

from queuekit.admin.browsing import as_stored, is_id
from queuekit.admin.query import STATES, InBatch, Query
from queuekit.admin.workflow_jobs import Nodes
from queuekit.contracts import Backend
from queuekit.dispatch.info import JobState
from queuekit.jobs.options import queue_name

PERIODS = {"hour": 3600, "day": 86400, "week": 7 * 86400}

_LONGEST = 400
_LONGEST_TRAIL = 1500
_FIRST = "0"
"""Stands for the first page, whose cursor is empty."""
_SEARCH = ("state", "queue", "q", "name", "since", "until", "cause", "batch")


def text(request: Request, name: str) -> str:
    value = request.query_params.get(name, "").strip()
    if len(value) > _LONGEST:
        raise HTTPException(400, f"The {name} parameter can have up to {_LONGEST} characters.")
    return value


def choice(request: Request, name: str, choices: tuple[str, ...], default: str = "") -> str:
    if (value := text(request, name).lower() or default) not in (*choices, default):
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
    """Return a typed id as it is stored, or "" if the text cannot be an id."""
    typed = typed.strip(" \"'`")
    return as_stored(typed) if is_id(typed) else ""


def required_id(request: Request, name: str = "id") -> str:
    if found := id(text(request, name)):
        return found
    raise HTTPException(400, "An id has up to 64 letters and digits.")


def number(request: Request, name: str) -> int | None:
    """None unless it is a whole number. It may be typed as the pages show it, as in `1,000`."""
    value = re.sub(r"[,\s_]", "", request.query_params.get(name, ""))
    return int(value) if re.fullmatch("[0-9]{1,18}", value) else None


def search(request: Request, store: Backend) -> Query:
    since, batch = choice(request, "since", tuple(PERIODS)), None
    if text(request, "batch"):
        (node,) = Nodes(store).read([required_id(request, "batch")])
        batch = InBatch(node.id, tuple(node.spans))
    return Query(
        state=cast(JobState, choice(request, "state", STATES)) or None,
        queue=queue(request),
        name=text(request, "name"),
        text=text(request, "q"),
        since=time.time() - PERIODS[since] if since else 0,
        until=until / 1e6 if (until := number(request, "until")) else math.inf,
        cause=text(request, "cause"),
        batch=batch,
    )


def search_terms(request: Request) -> dict[str, str]:
    """The parameters that `search` has read, for the links to other pages of that search."""
    terms = {name: text(request, name) for name in _SEARCH}
    return terms | {name: terms[name].lower() for name in ("state", "since")}


class Trail:
    """The cursors of this page of a list and of the last few before it, which let a reader go back
    through a list that can only be read forwards."""

    def __init__(self, request: Request) -> None:
        self._cursors = (request.query_params.get("page", "").strip() or _FIRST).split(".")
        self.cursor = "" if self._cursors[-1] == _FIRST else self._cursors[-1]
        self.previous = ".".join(self._cursors[:-1])
        """The `page` parameter of the page before, or empty if that is not known."""

    def then(self, cursor: str | None) -> str:
        """The `page` parameter of the next page, or empty at the end."""
        earlier = list(self._cursors)
        while sum(map(len, earlier)) > _LONGEST_TRAIL:
            del earlier[0]
        return ".".join([*earlier, cursor]) if cursor else ""


def back(request: Request) -> str:
    """Where to go afterwards: one of the dashboard's own pages, whatever was asked for."""
    path = request.query_params.get("back", "")
    return path if re.fullmatch(r"/(?:[a-z]+(?:/\w+)?)?(?:\?[\w%+=&.~*-]*)?", path, re.A) else "/"
