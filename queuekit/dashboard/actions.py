"""What the buttons do, and the pages that ask first."""

from collections.abc import Callable
from functools import partial
from typing import cast

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from queuekit.admin import browsing, changing, searching, steering
from queuekit.admin.bulk import Change, change_matching
from queuekit.admin.details import details
from queuekit.admin.searching import Filter
from queuekit.contracts import Backend
from queuekit.dashboard import query
from queuekit.dashboard.chores import Chore
from queuekit.dashboard.pages import View
from queuekit.dashboard.rendering import root
from queuekit.dashboard.site import Site

_SAMPLE = 1000
_FOR_ALL = ("retry-all", "forget-all", "cancel-all")


def confirm(request: Request, site: Site) -> View:
    verb, values = request.path_params["verb"], {}
    if site.read_only:
        raise HTTPException(403, "This dashboard is read-only.")
    if verb in _FOR_ALL:
        wanted = _filter(request, verb)
        found = searching.listing(site.reader, wanted, {}, _SAMPLE if wanted.narrows else 3)
        values = {"wanted": wanted, "found": found, "target": query.parameters(wanted)}
    elif verb in ("forget", "cancel"):
        job = next(browsing.find(site.store, [_id(request)]), None)
        if job is None:
            raise HTTPException(404, "That job is no longer in the store.")
        values = {"job": details(job), "target": {"id": job.id}}
    elif verb == "cancel-batch":
        values = {"target": {"id": _id(request)}}
    elif verb == "clear":
        queue = _queue(request)
        waiting = browsing.total(changing.waiting(site.reader, queue))
        values = {"waiting": waiting, "target": {"queue": queue}}
    else:
        raise HTTPException(404)
    return "confirm", values | {"verb": verb, "back": query.back(request)}


def act(request: Request, site: Site) -> Response:
    verb = request.path_params["verb"]
    try:
        count = _apply(request, site, verb)
    finally:
        site.cache.clear()
    back = root(request) + query.back(request)
    if count is not None:
        back += f"{'&' if '?' in back else '?'}done={verb}&n={count}"
    return RedirectResponse(back, 303)


def _apply(request: Request, site: Site, verb: str) -> int | None:
    """How many were changed, unless the banner of a chore will tell."""
    store = site.store
    match verb:
        case "retry":
            return len(changing.retry(store, [_id(request)]))
        case "forget":
            return len(changing.forget(store, [_id(request)]))
        case "cancel" | "cancel-batch":
            return int(bool(changing.cancel(site.connection.name, _id(request))))
        case "pause":
            steering.pause(store, _queue(request))
            return 1
        case "resume":
            return int(steering.resume(store, _queue(request)))
        case "clear":
            return _chore(site, verb, partial(_clear, store, _queue(request)))
        case "dismiss":
            site.chores.dismiss()
            return None
    if verb not in _FOR_ALL:
        raise HTTPException(404)
    wanted, change = _filter(request, verb), cast(Change, verb.removesuffix("-all"))
    return _chore(site, verb, lambda chore: change_matching(store, change, wanted, chore.report))


def _clear(store: Backend, queue: str, chore: Chore) -> None:
    changing.clear(store, queue, lambda done, total: chore.report(done, done, total))


def _chore(site: Site, verb: str, work: Callable[[Chore], object]) -> int | None:
    if (chore := site.chores.run(verb, work)) is None:
        raise HTTPException(409, "Another change is under way. Wait for it to end, or stop it.")
    if not chore.ended_at or chore.error:
        return None
    site.chores.dismiss()
    return chore.changed


def _filter(request: Request, verb: str) -> Filter:
    wanted = query.filter(request)
    if (wanted.state == "failed") == (verb == "cancel-all"):
        raise HTTPException(400, "Failed jobs can be retried or forgotten, and others cancelled.")
    return wanted


def _id(request: Request) -> str:
    if id := query.id(query.text(request, "id")):
        return id
    raise HTTPException(400, "An id has up to 64 letters and digits.")


def _queue(request: Request) -> str:
    return cast(str, query.queue(request, required=True))
