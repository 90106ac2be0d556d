"""The pages about the whole store. Each gives a template's name, and its values."""

import time
from typing import Any, cast

from starlette.requests import Request

from queuekit import metrics
from queuekit.admin import schedules as scheduling
from queuekit.admin.trends import trends
from queuekit.dashboard import parameters
from queuekit.dashboard.charts import charts
from queuekit.dashboard.rendering import View
from queuekit.dashboard.site import Site
from queuekit.jobs.handler import handlers

SECTIONS = ("queues", "jobs", "failures", "workers", "batches", "schedules")
_A_PAGE = 100
_PER = {"hour": "a minute", "day": "in 20 minutes"}


def overview(request: Request, site: Site) -> View:
    chosen = parameters.choice(request, "period", tuple(metrics.SPANS), "hour")
    period = cast(metrics.Period, chosen)
    queue, name = parameters.queue(request), parameters.text(request, "name")

    def read() -> dict[str, Any]:
        found = trends(metrics.read(site.store, period, time.time()), queue, name)
        return {"trends": found, "charts": charts(found.points, found.whole, _PER[period])}

    scope = {"period": period, "queue": queue, "name": name}
    return "overview", scope | site.cache.get((period, queue, name), read)


def queues(request: Request, site: Site) -> View:
    return "queues", {}


def workers(request: Request, site: Site) -> View:
    return "workers", {}


def schedules(request: Request, site: Site) -> View:
    found = site.cache.get("schedules", lambda: scheduling.find_all(site.connection))
    if wanted := parameters.text(request, "q"):
        part = wanted.casefold()
        found = [f for f in found if part in f.entry.id.casefold() or part in f.name.casefold()]
    last_page = max(len(found) - 1, 0) // _A_PAGE
    page = min(max((parameters.number(request, "row") or 1) - 1, 0) // _A_PAGE, last_page)
    offset = page * _A_PAGE
    rows = [scheduling.describe(each, 1) for each in found[offset : offset + _A_PAGE]]
    paging = {"offset": offset, "size": _A_PAGE, "total": len(found), "wanted": wanted}
    return "schedules", {"schedules": rows, "loaded": bool(handlers), **paging}
