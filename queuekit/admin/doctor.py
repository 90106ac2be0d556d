"""Checks a set-up, and changes nothing in any store: it does not even create the tables."""

import platform
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import closing, suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from time import monotonic
from typing import Literal

from queuekit.admin import side_queues
from queuekit.admin.counting import Count, in_any_state
from queuekit.admin.migration.findings import earlier_release
from queuekit.admin.outbox import outbox, why_unusable
from queuekit.admin.overview import Overview, overview
from queuekit.contracts import BATCH_JOBS, Backend, Finding
from queuekit.errors import QueueError, suggestion
from queuekit.liveness.heartbeats import Presence
from queuekit.settings.connections import Connection, configuration
from queuekit.text import plural
from queuekit.transactions import hooking

_PROBE = "@doctor"
_WAKE_PATIENCE = 2.0
_MOST_NAMES = 10


def versions() -> Finding:
    found = {}
    for name in ("queuekit", "queuekit-redis", "queuekit-sql"):
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    listed = found | {"Python": platform.python_version()}
    text = ", ".join(f"{name} {version}" for name, version in listed.items())
    if len(set(found.values())) > 1:
        return Finding("packages", "warning", text, "Install all of them from one release.")
    return Finding("packages", "ok", text)


def frameworks() -> list[Finding]:
    """An error if the application uses a release whose transactions queuekit cannot follow."""
    try:
        hooking.refuse_unsupported()
    except QueueError as error:
        return [as_finding("transactions", "error", str(error))]
    return []


def examine(connection: Connection, handlers: Collection[str] | None) -> list[Finding]:
    """`handlers` are the project's job names, or None if it does not load."""
    if connection.kind == "sync":
        text = "Jobs run where they are dispatched, with no store and no retries."
        return [Finding("connection", "warning", text, "In production, set QUEUE_CONNECTION.")]
    count = cache(lambda: connection.backend.counts())
    return [
        *guarded("connection", lambda: _store(connection, count, handlers)),
        *guarded("outbox", lambda: _outbox(connection, count)),
    ]


def guarded(topic: str, check: Callable[[], Iterable[Finding]]) -> Iterator[Finding]:
    """What the check finds, and the error that ends it."""
    try:
        yield from check()
    except QueueError as error:
        yield as_finding(topic, "error", str(error))


def as_finding(topic: str, level: Literal["warning", "error"], message: str) -> Finding:
    """Split a message into the problem and its remedy, which is the last sentence."""
    text, stop, fix = message.rpartition(". ")
    if not stop:
        text, fix = fix, "Correct that, and run this again."
    return Finding(topic, level, text + stop.strip(), fix)


def is_set_up(connection: Connection) -> bool:
    """Whether reading from it will create nothing."""
    return not _missing_file(connection) and _has_tables(connection.backend.diagnose())


def _missing_file(connection: Connection) -> Path | None:
    scheme, _, path = connection.backend.address.partition(":///")
    return Path(path) if scheme == "sqlite" and not Path(path).exists() else None


def _has_tables(findings: list[Finding]) -> bool:
    return all(each.level == "ok" for each in findings if each.topic == "schema")


def _store(
    connection: Connection, count: Count, handlers: Collection[str] | None
) -> Iterator[Finding]:
    store = connection.backend
    if connection.primary.in_default_file:
        text = "DATABASE_URL is not set, so jobs are kept in a local file."
        yield Finding("persistence", "warning", text, "In a container, set DATABASE_URL.")
    if file := _missing_file(connection):
        if not file.parent.is_dir():
            raise QueueError(f"There is no folder {file.parent}. Create it, or fix DATABASE_URL.")
        if connection.primary.settings.flag("QUEUE_AUTO_MIGRATE", True):
            fix = "It is made on first use, or by `queuekit migrate`."
            yield Finding("schema", "warning", f"{file} does not exist yet.", fix)
        else:
            yield Finding("schema", "error", f"{file} does not exist.", "Run `queuekit migrate`.")
        return
    findings = store.diagnose()
    yield Finding("connection", "ok", f"{connection.name}: {store.address}")
    if not _has_tables(findings) or any(each.level == "error" for each in findings):
        yield from findings
        return
    means = next((each for each in findings if each.topic == "wake-up"), None)
    yield from (each for each in findings if each is not means)
    yield _try_waking(store, means)
    yield from earlier_release(store, count())
    seen = overview(store, count())
    yield from _queues(seen)
    yield from side_queues.findings(store, count())
    yield from _names(store, seen, handlers)


def _try_waking(store: Backend, means: Finding | None) -> Finding:
    """Resuming a queue that was never paused is announced like a new job, and stores nothing."""
    if means and means.level != "ok":
        return means
    label = means.text.rstrip(".") if means else "Subscription"
    try:
        with closing(store.watch()) as watcher:
            began = monotonic()
            if "poll" in label.lower():  # it has no notification to lose
                watcher.wait(0.01)
                return Finding("wake-up", "ok", f"{label}: answered")
            store.pause(_PROBE, 0)
            if watcher.wait(_WAKE_PATIENCE) != set():
                took = (monotonic() - began) * 1000
                return Finding("wake-up", "ok", f"{label}: heard a test message in {took:.0f} ms")
        text = f"{label}: a test message was not heard."
    except QueueError as error:
        text = str(error)
    fix = (
        "Let the store's user publish and subscribe, and bypass any proxy that drops "
        "notifications. Until then, a new job waits up to a second."
    )
    return Finding("wake-up", "warning", text, fix)


def _queues(seen: Overview) -> Iterator[Finding]:
    if seen.workers:
        yield Finding("workers", "ok", f"{len(seen.workers):,} running")
    else:
        yield Finding("workers", "warning", "No worker is running.", "Run `queuekit work`.")
    for name, queue in seen.queues.items():
        unfinished = f"({in_any_state(queue) - queue.failed:,} unfinished)"
        if queue.paused:
            text = f"The queue {name} is paused {unfinished}."
            yield Finding("queues", "warning", text, f"Run `queuekit resume {name}`.")
        if not queue.workers and (queue.ready or queue.delayed or queue.running):
            text = f"No worker serves the queue {name} {unfinished}."
            yield Finding("queues", "warning", text, f"Run `queuekit work --queue {name}`.")


def _names(store: Backend, seen: Overview, handlers: Collection[str] | None) -> Iterator[Finding]:
    orphans: list[Finding] = []
    checked = 0
    for queue, counts in seen.queues.items():
        names: Counter[str] = Counter()
        if counts.ready or counts.delayed:
            for state in ("ready", "delayed"):
                names.update(job.name for job in store.browse(queue, state, 0, BATCH_JOBS))
        checked += names.total()
        workers = [each for each in seen.workers if each.serves(queue)]
        for name, count in names.most_common():
            if fix := _fix_if_unhandled(name, workers, handlers):
                text = f"No handler for {name!r} in the queue {queue} ({count:,} seen)."
                orphans.append(Finding("handlers", "warning", text, fix))
    yield from orphans[:_MOST_NAMES]
    if more := orphans[_MOST_NAMES:]:
        text = f"{len(more):,} more names have no handler."
        yield Finding("handlers", "warning", text, "`queuekit jobs` lists the jobs.")
    if not orphans and (handlers is not None or seen.workers):
        yield Finding("handlers", "ok", f"None is missing among {plural(checked, 'job')} checked")


def _fix_if_unhandled(name: str, workers: list[Presence], handlers: Collection[str] | None) -> str:
    """Empty if something is going to run jobs of this name, or if that cannot be told."""
    if any(name in worker.jobs for worker in workers):
        return ""
    if handlers is not None and name in handlers:
        stale = "Its workers have not loaded it: run `queuekit restart`, or check their --import."
        return stale if workers else ""
    if handlers is None and not workers:
        return ""
    return (
        "Deploy its code, or name its module in QUEUE_IMPORTS. If it was renamed, keep the old "
        f"name with @job(name=...).{suggestion(name, handlers or (), 0.8)}"
    )


def _outbox(connection: Connection, count: Count) -> Iterator[Finding]:
    sources = configuration().outboxes(connection.name)
    if cause := why_unusable(connection):
        fix = "Correct that, or set QUEUE_OUTBOX=false."
        yield Finding("outbox", "warning", f"It cannot be used. {cause}", fix)
    if not sources:
        if not cause:
            yield Finding("outbox", "ok", "None is in use")
        return
    if unready := [source.name for source in sources if not is_set_up(source)]:
        for name in unready:
            text = f"The {name} connection has no tables yet, for jobs to wait in."
            yield Finding("outbox", "warning", text, f"Run `queuekit migrate --connection {name}`.")
        return
    relayed = outbox(connection, count)
    for error in relayed.errors:
        yield Finding("outbox", "error", error, "Correct that, and run this again.")
    stuck = [route for route in relayed.routes if route.stuck]
    for route in stuck:
        yield Finding(
            "outbox",
            "error",
            f"Jobs in {route.source} have not been relayed to {route.destination} for "
            f"{route.overdue_seconds:,.0f} s ({route.jobs:,} waiting).",
            f"Check that {route.destination} is up, and that a worker has the settings of both.",
        )
    if not (stuck or relayed.errors):
        places = ", ".join(source.name for source in sources)
        yield Finding("outbox", "ok", f"In {places}, with {relayed.jobs:,} waiting")
