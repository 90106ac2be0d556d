"""The pages that ask before a change that cannot be undone."""

from typing import Any, cast

from starlette.exceptions import HTTPException
from starlette.requests import Request

from queuekit.admin import batches, bulk, changing, schedules
from queuekit.admin.query import Query
from queuekit.admin.searching import UNFINISHED
from queuekit.dashboard import parameters
from queuekit.dashboard.job_pages import find_job
from queuekit.dashboard.rendering import View
from queuekit.dashboard.site import Site
from queuekit.errors import InvalidJob

OF_MANY = ("retry-all", "forget-all", "cancel-all", "terminate-all", "clear")

_SECONDS_TO_COUNT = 5.0


def confirm(request: Request, site: Site) -> View:
    verb = request.path_params["verb"]
    if site.read_only:
        raise HTTPException(403, "This dashboard is read-only.")
    if verb in OF_MANY:
        template, values = "confirm_many", _about_many(request, site, verb)
    elif verb in ("retry", "forget", "cancel", "terminate"):
        id = parameters.required_id(request)
        batch = batches.find(site.store, id)
        job = None if batch else find_job(site, id)
        template, values = "confirm_one", {"id": id, "batch": batch, "job": job}
    elif verb == "remove-schedule":
        template, values = "confirm_schedule", {"schedule": find_schedule(request, site)}
    else:
        raise HTTPException(404, "There is no such page.")
    return template, values | {"verb": verb, "back": parameters.back(request)}


def find_schedule(request: Request, site: Site) -> schedules.Schedule:
    try:
        found = schedules.find(site.connection, parameters.text(request, "schedule"))
    except InvalidJob as error:
        raise HTTPException(400, str(error)) from None
    except schedules.NoSuchSchedule:
        raise HTTPException(404, "There is no such schedule. It may have been removed.") from None
    return schedules.describe(found, 0)


def queries_for(request: Request, site: Site, verb: str) -> list[Query]:
    """The jobs that a change to many is about."""
    if verb == "clear":
        queue = cast(str, parameters.queue(request, required=True))
        return [Query(state, queue) for state in changing.WAITING]
    query = parameters.search(request, site.store)
    if query.state not in (("failed",) if verb in ("retry-all", "forget-all") else UNFINISHED):
        raise HTTPException(
            400, "Failed jobs can be retried or forgotten, and unfinished ones can be cancelled."
        )
    return [query]


def _about_many(request: Request, site: Site, verb: str) -> dict[str, Any]:
    queries = queries_for(request, site, verb)
    preview = bulk.preview(site.store, queries, _SECONDS_TO_COUNT)
    selection = preview.selection
    bounds = {"asked": int(selection.asked_at * 1e6), "count": selection.count}
    terms = parameters.search_terms(request)
    return {"query": queries[0], "terms": terms, "preview": preview, "target": terms | bounds}
