"""A background job queue that loses no job, on Redis or a SQL database."""

from queuekit.errors import (
    BackendFull,
    ConfigError,
    ConnectionFailed,
    Fail,
    InvalidJob,
    OutcomeUnknown,
    QueueError,
    Release,
)
from queuekit.jobs.hooks import Event, middleware, on
from queuekit.jobs.running import RunningJob, current_job
from queuekit.producer.call import Call, adispatch_many, dispatch_many
from queuekit.producer.handle import Handle
from queuekit.producer.job import Job, dispatch_by_name, job
from queuekit.settings.connections import configure
from queuekit.transactions import hooking as _hooking

__all__ = [
    "BackendFull",
    "Call",
    "ConfigError",
    "ConnectionFailed",
    "Event",
    "Fail",
    "Handle",
    "InvalidJob",
    "Job",
    "OutcomeUnknown",
    "QueueError",
    "Release",
    "RunningJob",
    "adispatch_many",
    "configure",
    "current_job",
    "dispatch_by_name",
    "dispatch_many",
    "job",
    "middleware",
    "on",
]

_hooking.follow_frameworks()
