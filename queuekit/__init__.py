"""A background job queue that loses no job, on Redis or a SQL database."""

from typing import TYPE_CHECKING

from queuekit import logs as _logs
from queuekit.dispatch.call import Call, adispatch_many, dispatch_many
from queuekit.dispatch.handle import Handle, find
from queuekit.dispatch.info import AttemptInfo, JobInfo
from queuekit.dispatch.job import Job, dispatch_by_name, job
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
    from queuekit.admin.api import Search, Stats, search, stats
else:

    def __getattr__(name):
        """Most programs only dispatch, so what searches and counts is imported on first use."""
        if name not in ("Search", "Stats", "search", "stats"):
            raise AttributeError(f"module 'queuekit' has no attribute {name!r}")
        from queuekit.admin import api

        return getattr(api, name)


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
    "Search",
    "Secret",
    "SoftTimeout",
    "Stats",
    "Workflow",
    "WriteRefused",
    "adispatch_many",
    "batch",
    "chain",
    "configure",
    "current_batch",
    "current_job",
    "dispatch_by_name",
    "dispatch_many",
    "find",
    "find_batch",
    "job",
    "middleware",
    "on",
    "search",
    "stats",
]

_logs.keep_enabled()
_hooking.follow_frameworks()
