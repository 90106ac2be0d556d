"""Keeps a fixed `beat_schedule`. Each entry is a schedule whose job sends the entry's task."""

from functools import partial
from typing import Any

from celery.beat import BeatLazyFunc
from celery.schedules import crontab, maybe_schedule, schedule

from queuekit.celery import settings, tasks
from queuekit.celery.errors import NotSupported
from queuekit.celery.publishing import Sender, sender
from queuekit.contracts.spec import JobSpec, Target
from queuekit.errors import InvalidJob
from queuekit.jobs import options
from queuekit.jobs.running import running

_FIELDS = {"minute": 60, "hour": 24, "day_of_month": 31, "month_of_year": 12, "day_of_week": 7}
"""In cron's order, each with the number of its values."""
_CLEAN_UP = {"task": "celery.backend_cleanup", "schedule": crontab("0", "4")}


def register(app: Any) -> None:
    if not settings.keeps_schedule(app):
        return
    entries = dict(app.conf.beat_schedule)
    if (
        settings.has_results(app)
        and app.conf.result_expires
        and not app.backend.supports_autoexpire
    ):
        entries.setdefault("celery.backend_cleanup", _CLEAN_UP)
    for name, entry in entries.items():
        place = f"The beat_schedule entry {name!r}"
        if not {"task", "schedule"} <= entry.keys():
            raise InvalidJob(f"{place} needs both a 'task' and a 'schedule'.")
        given = {"name": f"beat:{name}"[:255], **_timing(app, entry, place)}
        checked = options.check(given, options.JobOptions, place)
        queue = tasks.queue_of(app, entry["task"], entry.get("options"))
        target = Target(checked.pop("name"), queue, priority=100)
        tasks.add(JobSpec(target, **checked), partial(_send, app, entry))


def _timing(app: Any, entry: dict[str, Any], place: str) -> dict[str, Any]:
    when = maybe_schedule(entry["schedule"], bool(entry.get("relative")), app=app)
    if type(when) is crontab and not when.nowfun:
        return {"cron": expression_of(when), "timezone": str(app.timezone)}
    if type(when) is schedule and not when.relative:
        return {"every": when.run_every}
    raise NotSupported(
        f"{place} is {when!r}, and queuekit keeps only plain intervals and crontabs. Set "
        f"beat_scheduler={settings.OTHER_SCHEDULER!r}, and run `celery beat` for all the entries."
    )


def expression_of(when: Any) -> str:
    """Celery needs both the day of the month and the weekday to match, which `+` says."""
    values = {name: sorted(getattr(when, name)) for name in _FIELDS}
    minute, hour, day, month, weekday = (
        "*" if len(values[name]) == count else ",".join(map(str, values[name]))
        for name, count in _FIELDS.items()
    )
    return f"{minute} {hour} {day} {month} {'' if '*' in (day, weekday) else '+'}{weekday}"


def _send(app: Any, entry: dict[str, Any]) -> None:
    sender.set(Sender(running.get().job, may_repeat=True, sends_only_for_celery=True))
    args = [_evaluated(each) for each in entry.get("args") or ()]
    kwargs = {name: _evaluated(each) for name, each in (entry.get("kwargs") or {}).items()}
    given = dict(entry.get("options") or {})
    given["headers"] = {**(given.get("headers") or {}), "celery_beat_task": True}
    if (task := app.tasks.get(entry["task"])) is None:
        app.send_task(entry["task"], args, kwargs, **given)
    else:
        task.apply_async(args, kwargs, **given)


def _evaluated(value: Any) -> Any:
    return value() if isinstance(value, BeatLazyFunc) else value
