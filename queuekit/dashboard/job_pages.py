"""The pages about jobs: a search, one job, the groups of failures, batches and a workflow."""

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from queuekit.admin import batches as batching
from queuekit.admin import browsing, searching, workflows
from queuekit.admin.counting import counts_of
from queuekit.contracts.workflow import BATCH
from queuekit.dashboard import parameters
from queuekit.dashboard.rendering import View, root
from queuekit.dashboard.site import Site
from queuekit.dashboard.timeline import timeline
from queuekit.dispatch.info import JobInfo, as_datetime, info_of
from queuekit.history.reading import HistoryReader
from queuekit.liveness.heartbeats import read_presences

ROWS = 50
SEARCH_SECONDS = 2.0
"""After so long, a search shows what it has found and offers to go on."""


def jobs(request: Request, site: Site) -> View | Response:
    query, trail = parameters.search(request, site.store), _trail(request)
    id = typed if browsing.is_generated_id(typed := parameters.id(query.text)) else ""
    if id and batching.find(site.store, id):
        return RedirectResponse(f"{root(request)}/workflows/{id}", 303)
    found = searching.page(site.reader, query, ROWS, trail.cursor, SEARCH_SECONDS)
    elsewhere = info_of(site.store, id, HistoryReader(site.store)) if id else None
    return "jobs", {
        "query": query,
        "terms": parameters.search_terms(request),
        "found": found,
        "trail": trail,
        "elsewhere": elsewhere if elsewhere and not found.jobs else None,
        "has_history": searching.covers_history(query),
    }


def job(request: Request, site: Site) -> View | Response:
    id = parameters.id(request.path_params["id"])
    if batching.find(site.store, id):
        return RedirectResponse(f"{root(request)}/workflows/{id}", 303)
    found = find_job(site, id)
    if found.name == BATCH:
        return RedirectResponse(f"{root(request)}/workflows/{id}", 303)
    workers = read_presences(site.store).values() if found.state == "running" else ()
    in_workflow = workflows.is_in_workflow(site.store, id)
    return "job", {"job": found, "timeline": timeline(found, workers), "in_workflow": in_workflow}


def find_job(site: Site, id: str) -> JobInfo:
    history = HistoryReader(site.store)
    if found := id and info_of(site.store, id, history):
        return found
    if reach := as_datetime(history.reaches_back_to()):
        about = f"The history reaches back to {reach:%d %b %Y, %H:%M} UTC."
    else:
        about = "The history of finished jobs is empty."
    raise HTTPException(404, " ".join(["No job has that id.", about, *history.damaged.values()]))


def failures(request: Request, site: Site) -> View:
    queue, store = parameters.queue(request), site.reader
    total = sum(each.failed for each in counts_of(store, queue).values())
    grouping = site.groupings.get(store, queue, total)
    is_complete = grouping.ended.is_set()
    groups = grouping.groups if is_complete else []
    offset = min(parameters.number(request, "offset") or 0, max(len(groups) - 1, 0)) // ROWS * ROWS
    page = {"groups": groups, "offset": offset, "rows": ROWS}
    return "failures", page | {"queue": queue, "grouping": grouping, "is_complete": is_complete}


def batches(request: Request, site: Site) -> View | Response:
    if id := parameters.id(parameters.text(request, "id")):
        return RedirectResponse(f"{root(request)}/workflows/{id}", 303)
    trail = _trail(request)
    found = site.cache.get(
        ("batches", trail.cursor), lambda: batching.listing(site.reader, ROWS, trail.cursor)
    )
    return "batches", {"found": found, "trail": trail}


def workflow(request: Request, site: Site) -> View:
    id = parameters.id(request.path_params["id"])
    # People count steps and members from 1.
    numbers = (parameters.number(request, name) for name in ("step", "member"))
    step, member = (None if number is None else number - 1 for number in numbers)

    def read() -> workflows.WorkflowView | None:
        return workflows.view(site.store, id, ROWS, step, member)

    if not (found := id and site.cache.get(("workflow", id, step, member), read)):
        raise HTTPException(404, "No chain or batch has that id, in the store or in the history.")
    return "workflow", {"id": id, "view": found, "rows": ROWS}


def _trail(request: Request) -> parameters.Trail:
    trail = parameters.Trail(request)
    if trail.cursor and not searching.is_cursor(trail.cursor):
        raise HTTPException(400, "That link to a page of the list is damaged. Open the list again.")
    return trail
