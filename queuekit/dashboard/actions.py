"""What the buttons do."""

import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, cast
from urllib.parse import parse_qs, urlencode

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from queuekit.admin import (
    batches,
    browsing,
    bulk,
    changing,
    emitting,
    forgetting,
    schedules,
    steering,
)
from queuekit.dashboard import parameters, questions
from queuekit.dashboard.changes import BulkChange, Work
from queuekit.dashboard.rendering import root
from queuekit.dashboard.site import Site
from queuekit.dispatch.info import info_of
from queuekit.errors import InvalidJob
from queuekit.history.reading import HistoryReader
from queuekit.jobs.secrets import Secrets
from queuekit.lifecycle import retrying
from queuekit.lifecycle.durable.saved import progress_of


class _Done(NamedTuple):
    """The arguments of `notices.notice`, under the names that they have in the next address."""

    done: str
    of: str
    n: int


def act(request: Request, site: Site) -> Response:
    def perform() -> str:
        try:
            done = _apply(request, site, request.path_params["verb"])
        finally:
            site.drop_readings()
        back = root(request) + parameters.back(request)
        return f"{back}{'&' if '?' in back else '?'}{urlencode(done._asdict())}" if done else back

    if not parameters.text(request, "once"):
        return RedirectResponse(perform(), 303)
    form = f"{request.path_params['verb']}?{request.query_params}"
    return RedirectResponse(site.repeats.once(form, perform), 303)


def _apply(request: Request, site: Site, verb: str) -> _Done | None:
    """Carry out an action, and return what the next page is to say about it.

    That is None if there is nothing to say, or if the banner of a change to many jobs will say it.
    """
    if verb in questions.OF_MANY:
        return _change_many(request, site, verb)
    match verb:
        case "retry" | "forget" | "run-now":
            return _change_job(site, verb, parameters.required_id(request))
        case "cancel" | "terminate":
            return _cancel(site, verb, parameters.required_id(request))
        case "emit":
            return _emit(request, site)
        case "pause":
            steering.pause(site.store, queue := _queue(request))
            return _Done(verb, f"the queue {queue}", 1)
        case "resume":
            was_paused = steering.resume(site.store, queue := _queue(request))
            return _Done(verb, f"the queue {queue}", int(was_paused))
        case "pause-schedule" | "resume-schedule" | "run-schedule" | "remove-schedule":
            return _change_schedule(request, site, verb)
        case "stop":
            site.changes.stop()
        case "dismiss":
            site.changes.dismiss()
        case _:
            raise HTTPException(404, "There is no such action.")
    return None


def _change_job(site: Site, verb: str, id: str) -> _Done:
    store, name = site.store, _name_of(site, id)
    if verb == "retry":
        changed = bool(changing.retry(store, [id]))
        if not changed and any(job.state == "failed" for job in browsing.find(store, [id])):
            verb = "key-held"
    elif verb == "run-now":
        changed = bool(retrying.run_now(store, list(browsing.find(store, [id]))))
    elif any(browsing.find(store, [id])):
        changed = bool(changing.forget(store, [id]))
    else:
        changed = forgetting.forget_finished(store, id)
    return _Done(verb, name, int(changed))


def _emit(request: Request, site: Site) -> _Done:
    """Emit the event for which a durable job waits.

    The form gives its step's number and not its name, because the page may hide a part of that.
    """
    jobs = list(browsing.find(site.store, [parameters.required_id(request)]))
    progress = next(iter(progress_of(site.store, jobs).values()), None)
    steps = dict(enumerate(progress.steps(), 1)) if progress else {}
    step = steps.get(parameters.number(request, "step") or 0)
    if not (progress and step in progress.open_waits() and step):
        return _Done("emit", "that event", 0)
    try:
        value = emitting.parse_value(_form(request).get("value", [""])[0])
        emitting.emit(site.connection, step.name, value)
    except InvalidJob as error:
        raise HTTPException(400, str(error)) from None
    return _Done("emit", f"the event {Secrets(jobs[0]).scrub(step.name)}", 1)


def _form(request: Request) -> dict[str, list[str]]:
    return parse_qs(request.state.queuekit_form.decode(errors="replace"))


def _change_schedule(request: Request, site: Site, verb: str) -> _Done:
    action = cast(schedules.Action, verb.removesuffix("-schedule"))
    schedule = questions.find_schedule(request, site)
    if action == "remove" and schedule.source == "code":
        raise HTTPException(400, "This schedule is part of the code. Remove it there, or pause it.")
    job = schedules.act(site.connection, action, schedule.id)
    return _Done(verb, f"the schedule {schedule.id}", int(not (job and job.duplicate)))


def _cancel(site: Site, verb: str, id: str) -> _Done | None:
    store, connection = site.store, site.connection.name

    def cancel(progress: Callable[[int], None] | None = None) -> int:
        return int(bool(changing.cancel(connection, id, terminate=verb == "terminate")))

    batch, name = batches.find(store, id), _name_of(site, id)
    if batch and batch.pending > bulk.MOST_IDS:
        return _in_background(site, BulkChange(verb, name, None, can_stop=False), cancel)
    changed = cancel()
    after = batches.find(store, id) if batch else info_of(store, id, HistoryReader(store))
    goes_on = changed and verb == "cancel" and after and after.cancelling
    return _Done("cancelling" if goes_on else verb, name, changed)


def _change_many(request: Request, site: Site, verb: str) -> _Done | None:
    queries, asked = questions.queries_for(request, site, verb), parameters.number(request, "asked")
    form = _form(request)
    selection = bulk.Selection(
        queries,
        asked / 1e6 if asked else time.time(),
        parameters.number(request, "count"),
        form["ids"][0].split() if "ids" in form else None,
    )
    change = cast(bulk.Change, "cancel" if verb == "clear" else verb.removesuffix("-all"))
    if verb == "cancel-all" and queries[0].state == "running":
        verb = "cancelling-all"
    shown = BulkChange(verb, queries[0].queue or "all queues", selection.count)
    return _in_background(site, shown, partial(bulk.apply, site.store, change, selection))


def _in_background(site: Site, change: BulkChange, work: Work) -> _Done | None:
    if not site.changes.start(change, work):
        raise HTTPException(409, "Another change is under way. Wait for it to end, or stop it.")
    if not change.ended_at or change.error or change.was_stopped:
        return None
    site.changes.dismiss()
    return _Done(change.verb, change.target, change.changed)


def _name_of(site: Site, id: str) -> str:
    if batches.find(site.store, id):
        return f"the batch {id}"
    job = info_of(site.store, id, HistoryReader(site.store))
    return f"{job.name} ({id})" if job else f"the job {id}"


def _queue(request: Request) -> str:
    return cast(str, parameters.queue(request, required=True))
