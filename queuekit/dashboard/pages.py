"""What each page shows: a template's name, and its values."""

import time
from typing import Any, cast

from starlette.exceptions import HTTPException
from starlette.requests import Request

from queuekit import metrics
from queuekit.admin import batches as batching
from queuekit.admin import browsing, searching
from queuekit.admin import schedules as scheduling
from queuekit.admin.details import JobDetails, details
from queuekit.admin.trends import trends
from queuekit.contracts.queues import is_internal
from queuekit.dashboard import query
from queuekit.dashboard.charts import charts
from queuekit.dashboard.site import Site
from queuekit.jobs.handler import handlers
from queuekit.lifecycle.status import look_up

View = tuple[str, dict[str, Any]]

SECTIONS = ("queues", "jobs", "failures", "workers", "batches", "schedules")
ROWS = 50
_PER = {"hour": "a minute", "day": "in 20 minutes"}


def overview(request: Request, site: Site) -> View:
    period = cast(metrics.Period, query.choice(request, "period", tuple(metrics.SPANS), "hour"))
    queue, name = query.queue(request), query.text(request, "name")

    def read() -> dict[str, Any]:
        found = trends(metrics.read(site.store, period, time.time()), queue, name)
        return {"trends": found, "charts": charts(found.points, found.whole, _PER[period])}

    scope = {"period": period, "queue": queue, "name": name}
    return "overview", scope | site.cache.get((period, queue, name), read)


def queues(request: Request, site: Site) -> View:
    return "queues", {}


def jobs(request: Request, site: Site) -> View:
    wanted, store = query.filter(request, "ready"), site.reader
    if "before" in request.query_params and not wanted.narrows:
        last = request.query_params["before"] == "end"
        found = searching.listing_before(
            store, wanted, None if last else query.cursor(request, "before"), ROWS
        )
        if not found.before:  # so that the first page is full
            found = searching.listing(store, wanted, {}, ROWS)
    else:
        found = searching.listing(
            store, wanted, query.cursor(request, "after"), ROWS, _spent(request)
        )
        if found.total and found.before == found.total and not wanted.narrows:
            found = searching.listing_before(store, wanted, None, ROWS)
    return "jobs", {
        "wanted": wanted,
        "terms": query.parameters(wanted),
        "found": found,
        "by_id": None if found.jobs else _by_id(site, wanted.text),
        "start": query.cursor_text(found.start),
        "end": query.cursor_text(found.end),
    }


def _spent(request: Request) -> float:
    return time.monotonic() - float(request.state.queuekit_began)


def _by_id(site: Site, text: str) -> JobDetails | None:
    found = browsing.find(site.store, [query.id(text)])
    return next((details(job) for job in found if not is_internal(job.queue)), None)


def job(request: Request, site: Site) -> View:
    id = query.id(request.path_params["id"])
    sighting = look_up(site.store, id) if id else None
    if not sighting or sighting.status == "unknown":
        raise HTTPException(
            404, "That job is not in the store. A job is deleted once it succeeds or is cancelled."
        )
    shown = details(sighting.job) if sighting.job else None
    return "job", {"id": id, "job": shown, "result": sighting.result}


def failures(request: Request, site: Site) -> View:
    queue, store = query.queue(request), site.reader
    causes = site.cache.get(
        ("causes", queue), lambda: searching.causes(store, queue, _spent(request))
    )
    return "failures", {"queue": queue, "causes": causes}


def workers(request: Request, site: Site) -> View:
    return "workers", {}


def batches(request: Request, site: Site) -> View:
    if only := query.text(request, "id"):
        batch = batching.find(site.store, query.id(only))
        found = [batch] if batch else []
    else:
        found = site.cache.get("batches", lambda: batching.listing(site.reader))
    last_page = max(len(found) - 1, 0) // ROWS
    offset = min(query.number(request, "offset"), last_page * ROWS)
    page = {"batches": found[offset : offset + ROWS], "offset": offset, "rows": ROWS}
    return "batches", page | {"total": len(found), "only": only}


def schedules(request: Request, site: Site) -> View:
    def read() -> list[scheduling.Schedule]:
        specs = [handler.spec for handler in list(handlers.values())]
        return scheduling.schedules(specs, time.time(), 1, site.connection.name)

    loaded = len({handler.spec.target.name for handler in list(handlers.values())})
    return "schedules", {"schedules": site.cache.get("schedules", read), "loaded": loaded}
