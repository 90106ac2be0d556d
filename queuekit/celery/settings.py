"""The Celery settings that queuekit refuses or does not honour, each with what to do instead."""

from collections.abc import Iterator
from typing import Any

from celery import signals
from celery.app.defaults import DEFAULTS

from queuekit.celery.errors import NotSupported
from queuekit.celery.signatures import uses_queuekit
from queuekit.contracts import Finding

LARGER_FIRST = "larger_priority_first"
"""The key of `broker_transport_options` that gives priorities the order that RabbitMQ does."""
OTHER_SCHEDULER = "celery.beat:Scheduler"

_NO_EFFECT = "Remove it."
_LOGS = "Use --log-format, or configure logging in the application."
_IGNORED = {
    "worker_concurrency": "Use --processes.",
    "worker_max_memory_per_child": "Use --memory, in megabytes.",
    "worker_soft_shutdown_timeout": "Use --grace.",
    "worker_prefetch_multiplier": "Remove it. A runner prefetches only what starts within 20 ms.",
    "worker_autoscaler": "Use --balance auto.",
    "worker_send_task_events": "Remove it, and use `queuekit dashboard` or --metrics-port.",
    "worker_direct": "Give each worker a queue of its own with --queue.",
    "worker_state_db": "Remove it. Revocations are kept in the store.",
    "worker_pool_restarts": "Run `queuekit restart`.",
    "task_acks_on_failure_or_timeout": "Remove it. A failed task is kept for `queuekit retry`.",
    "broker_use_ssl": "Put TLS into REDIS_URL or DATABASE_URL.",
    "broker_read_url": "Remove it. Workers read from the store that QUEUE_CONNECTION names.",
    "broker_failover_strategy": "Use queuekit's failover connection.",
    **dict.fromkeys(("task_acks_on_failure", "task_acks_on_timeout"), _NO_EFFECT),
    **dict.fromkeys(("broker_heartbeat", "task_default_delivery_mode"), _NO_EFFECT),
    **dict.fromkeys(("beat_cron_starting_deadline", "beat_schedule_filename"), _NO_EFFECT),
}
_HONOURED_BY_WORKERS = (
    *("worker_max_tasks_per_child", "worker_disable_rate_limits", "worker_pool"),
    "worker_deduplicate_successful_tasks",
)
_UNSENT_SIGNALS = {
    **dict.fromkeys(("worker_shutdown", "worker_shutting_down"), "Use worker_process_shutdown."),
    "heartbeat_sent": "Probe the worker with `queuekit health`.",
    "worker_before_create_process": "Use worker_process_init. Runners are not forked.",
    **dict.fromkeys(("task_unknown", "task_rejected"), "Look at `queuekit failed`."),
}


def has_results(app: Any) -> bool:
    return _backend_of(app) not in ("", "disabled")


def _backend_of(app: Any) -> str:
    return str(app.backend_cls or app.conf.result_backend or "")


def keeps_schedule(app: Any) -> bool:
    """Whether workers keep the `beat_schedule`. With another scheduler, `celery beat` does."""
    return bool(app.conf.beat_scheduler == DEFAULTS["beat_scheduler"])


def refuse_unsupported(app: Any, *, in_worker: bool) -> None:
    for text, fix in _refused(app, in_worker):
        raise NotSupported(f"{text} {fix}")


def refuse_second_scheduler(sender: Any, **_: object) -> None:
    """For the start of `celery beat`. Celery would only log any exception but `SystemExit`."""
    app = sender.app
    if uses_queuekit(app) and keeps_schedule(app) and app.conf.beat_schedule:
        raise SystemExit(
            "`queuekit work --celery` keeps the beat_schedule, so beat would send each task a "
            "second time. Do not run it, or name its scheduler in the setting beat_scheduler, "
            f"such as {OTHER_SCHEDULER!r}."
        )


def findings(app: Any) -> list[Finding]:
    """For `queuekit doctor`."""
    return [
        *(Finding("celery", "error", *each) for each in _refused(app, in_worker=True)),
        *(Finding("celery", "warning", *each) for each in _not_honoured(app)),
    ]


def _refused(app: Any, in_worker: bool) -> Iterator[tuple[str, str]]:
    conf = app.conf
    if _backend_of(app).startswith("rpc"):
        yield "The result backend rpc:// needs a message broker.", "Use Redis or a database."
    if conf.task_send_sent_event:
        yield "queuekit carries no events.", "Remove task_send_sent_event."
    if conf.task_protocol != 2:
        yield "queuekit carries only version 2 of the task protocol.", "Remove task_protocol."
    if in_worker and not uses_queuekit(app):
        yield (
            "The Celery application has another broker, to which its retries and chains would go.",
            "Set broker_url to queuekit://, also in CELERY_BROKER_URL if that is set.",
        )
    if in_worker and conf.worker_pool not in ("prefork", "processes", "solo"):
        yield (
            f"queuekit has no pool {conf.worker_pool!r}.",
            "Remove worker_pool, and use --concurrency for threads. For greenlets, also call "
            "gevent's patch_all() as the application is imported.",
        )


def _not_honoured(app: Any) -> Iterator[tuple[str, str]]:
    conf = app.conf
    for name, default in DEFAULTS.items():
        is_of_workers = name.startswith(("worker_", "event_", "control_"))
        is_ignored = name in _IGNORED or (is_of_workers and name not in _HONOURED_BY_WORKERS)
        if is_ignored and conf.get(name, default) != default:
            fix = _LOGS if "log" in name or "stdouts" in name else _NO_EFFECT
            yield f"{name} is not honoured.", _IGNORED.get(name, fix)
    for key in sorted(conf.broker_transport_options.keys() - {LARGER_FIRST}):
        yield f"{key} in broker_transport_options is not honoured.", _NO_EFFECT
    yield from _about_queues(app)
    for name, fix in _UNSENT_SIGNALS.items():
        if getattr(signals, name).receivers:
            yield f"The signal {name} has a receiver, and is never sent.", fix
    if any(app.steps.values()):
        yield "Bootsteps do not run.", "Start what they start from worker_process_init."
    limited = sorted(name for name, task in app.tasks.items() if task.rate_limit)
    if limited and not conf.worker_disable_rate_limits:
        yield (
            f"rate_limit applies to all workers together, and not to each: {', '.join(limited)}.",
            "If you run several workers, multiply it by their number.",
        )


def _about_queues(app: Any) -> Iterator[tuple[str, str]]:
    queues = app.amqp.queues.values()
    arguments = {key for queue in queues for key in queue.queue_arguments or ()}
    has_levels = "x-max-priority" in arguments or any(queue.max_priority for queue in queues)
    if has_levels and LARGER_FIRST not in app.conf.broker_transport_options:
        yield (
            "Priority 0 is the most urgent, as on Redis, but the queues are set up for RabbitMQ.",
            f"Set {LARGER_FIRST} in broker_transport_options: True for RabbitMQ's order, or False.",
        )
    for key in sorted(arguments - {"x-max-priority"}):
        yield f"The queue argument {key} is not honoured.", _NO_EFFECT
    for queue in (each for each in queues if getattr(each.exchange, "type", "") == "fanout"):
        yield f"Sending to {queue.alias or queue.name} raises.", "Use a queue for each worker."
