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
    def read() -> list[scheduling.Schedule]:
        specs = [handler.spec for handler in list(handlers.values())]
        return scheduling.schedules(specs, time.time(), 1, site.connection.name)

    loaded = len({handler.spec.target.name for handler in list(handlers.values())})
    return "schedules", {"schedules": site.cache.get("schedules", read), "loaded": loaded}
