"""A background job queue that loses no job, on Redis or a SQL database."""

from typing import TYPE_CHECKING

from queuekit import logs as _logs
from queuekit.dispatch.call import Call, adispatch_many, dispatch_many
from queuekit.dispatch.handle import Handle, find
from queuekit.dispatch.info import AttemptInfo, JobInfo
from queuekit.dispatch.job import Job, dispatch_by_name, job
from queuekit.dispatch.step_info import StepInfo
from queuekit.errors import (
    BackendFull,
    ConfigError,
    ConnectionFailed,
    Fail,
    InvalidJob,
    JobFailed,
    OutcomeUnknown,
    QueueError,
    Release,
    SoftTimeout,
    WriteRefused,
)
from queuekit.jobs.current_job import RunningJob, current_job
from queuekit.jobs.hooks import DispatchEvent, Event, middleware, on
from queuekit.jobs.placeholder import PREVIOUS
from queuekit.jobs.secrets import Secret
from queuekit.settings.connections import configure
from queuekit.transactions import hooking as _hooking
from queuekit.workflows.current_batch import current_batch
from queuekit.workflows.handles import BatchHandle, ChainHandle, find_batch
from queuekit.workflows.workflow import Workflow, batch, chain

if TYPE_CHECKING:
    from queuekit import durable
    from queuekit.admin.api import Search, Stats, search, stats
    from queuekit.admin.schedules import Schedule, schedules
    from queuekit.workflows.durable.emitting import aemit, emit
    from queuekit.workflows.schedules.api import aschedule, aunschedule, schedule, unschedule
else:
    _LATER = {
        "admin.api": ("Search", "Stats", "search", "stats"),
        "admin.schedules": ("Schedule", "schedules"),
        "workflows.durable.emitting": ("aemit", "emit"),
        "workflows.schedules.api": ("aschedule", "aunschedule", "schedule", "unschedule"),
    }

    def __getattr__(name):
        """Most programs only dispatch, so the rest is imported on first use."""
        from importlib import import_module

        if name == "durable":
            return import_module("queuekit.durable")
        for module, names in _LATER.items():
            if name in names:
                return getattr(import_module(f"queuekit.{module}"), name)
        raise AttributeError(f"module 'queuekit' has no attribute {name!r}")


__all__ = [
    "PREVIOUS",
    "AttemptInfo",
    "BackendFull",
    "BatchHandle",
    "Call",
    "ChainHandle",
    "ConfigError",
    "ConnectionFailed",
    "DispatchEvent",
    "Event",
    "Fail",
    "Handle",
    "InvalidJob",
    "Job",
    "JobFailed",
    "JobInfo",
    "OutcomeUnknown",
    "QueueError",
    "Release",
    "RunningJob",
    "Schedule",
    "Search",
    "Secret",
    "SoftTimeout",
    "Stats",
    "StepInfo",
    "Workflow",
    "WriteRefused",
    "adispatch_many",
    "aemit",
    "aschedule",
    "aunschedule",
    "batch",
    "chain",
    "configure",
    "current_batch",
    "current_job",
    "dispatch_by_name",
    "dispatch_many",
    "durable",
    "emit",
    "find",
    "find_batch",
    "job",
    "middleware",
    "on",
    "schedule",
    "schedules",
    "search",
    "stats",
    "unschedule",
]

_logs.keep_enabled()
_hooking.follow_frameworks()
