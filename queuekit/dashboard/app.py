"""The routes, and what a page shows when it cannot be made."""

from collections.abc import Callable
from functools import partial
from pathlib import PurePath

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route, Router
from starlette.types import ASGIApp

from queuekit.dashboard import actions, job_pages, pages, questions
from queuekit.dashboard.guard import Gate, Guard
from queuekit.dashboard.rendering import View, assets, render, root
from queuekit.dashboard.site import Site
from queuekit.errors import OutcomeUnknown, QueueError

_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}

_Handler = Callable[[Request, Site], View | Response]


def build(gate: Gate, connection: str | None, read_only: bool) -> ASGIApp:
    site = Site(connection, read_only)

    def route(path: str, handler: _Handler, method: str = "GET") -> Route:
        return Route(path, partial(_respond, site, handler), methods=[method], name=path)

    routes = [
        route("/", pages.overview),
        route("/queues", pages.queues),
        route("/jobs", job_pages.jobs),
        route("/jobs/{id}", job_pages.job),
        route("/failures", job_pages.failures),
        route("/workers", pages.workers),
        route("/batches", job_pages.batches),
        route("/workflows/{id}", job_pages.workflow),
        route("/schedules", pages.schedules),
        route("/confirm/{verb}", questions.confirm),
        route("/do/{verb}", actions.act, "POST"),
        Route("/static/{name}", _asset),
        route("/{rest:path}", _elsewhere),
    ]
    return Guard(Router(routes), gate, read_only)


def _respond(site: Site, handler: _Handler, request: Request) -> Response:
    if "no-cache" in request.headers.get("cache-control", ""):  # A hard reload sends this.
        site.drop_readings()
    posted, seen = request.method == "POST", None
    try:
        if not posted:
            seen = site.snapshot()
            if isinstance(seen.overview, QueueError):
                raise seen.overview.with_traceback(None)
        answer = handler(request, site)
        if isinstance(answer, Response):
            return answer
        template, values = answer
        return render(request, site, template, seen, **values)
    except HTTPException as error:
        return render(request, site, "problem", seen, error.status_code, error=error)
    except QueueError as error:
        unsure = isinstance(error, OutcomeUnknown)
        return render(request, site, "down", seen, 503, error=error, posted=posted, unsure=unsure)


def _elsewhere(request: Request, site: Site) -> Response:
    if (name := request.path_params["rest"].lower().strip("/")) in pages.SECTIONS:
        return RedirectResponse(f"{root(request)}/{name}")
    raise HTTPException(404, "There is no such page.")


async def _asset(request: Request) -> Response:
    if (name := request.path_params["name"]) not in assets():
        return Response(status_code=404)
    lasting = {"Cache-Control": "private, max-age=31536000, immutable"}  # Links carry a version.
    return Response(assets()[name], 200, lasting, _TYPES.get(PurePath(name).suffix))
