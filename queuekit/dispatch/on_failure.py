"""Plans, when a job is defined, how a worker will dispatch its `on_failure` job."""

import sys
from collections.abc import Callable
from inspect import Parameter
from typing import Any

from msgspec.structs import replace

from queuekit.contracts.spec import FailureJob, Target, read_headers
from queuekit.dispatch.call import Call
from queuekit.errors import InvalidJob
from queuekit.jobs import payloads
from queuekit.jobs.arguments import Arguments, Mismatch, Uses
from queuekit.jobs.decorators import parameters_of
from queuekit.jobs.definitions import label_of
from queuekit.jobs.handler import Handler
from queuekit.jobs.parameters import Parameters
from queuekit.jobs.secrets import marked_names

_FAILURE_DETAILS = ("job_id", "job_name", "error")


def with_fixed_arguments(call: Call[Any]) -> FailureJob:
    call.require_complete()
    return FailureJob(call.route.target, call.payload)


def with_arguments_of(failing: Callable[..., Any], callback: Handler, target: Target) -> FailureJob:
    """The callback takes its arguments by name, from the failed job and from its failure."""
    offered = (*parameters_of(failing).by_name, *_FAILURE_DETAILS)
    for name in callback.parameters.required:
        if name not in offered:
            raise InvalidJob(
                f"on_failure={target.name} needs {name!r}, and {label_of(failing)} can give it "
                f"only {', '.join(offered)}. Rename the parameter, or pass a .bind() call."
            )
    headers = read_headers(target.headers)
    secrets = tuple(sorted({*headers.secrets, *marked_names(failing)}))
    return FailureJob(
        replace(target, headers=replace(headers, secrets=secrets).encode()),
        parameters=tuple(name for name in callback.parameters.by_name if name in offered),
        defaults=_defaults(failing, callback),
    )


def uses(own: Uses, failure_job: FailureJob, failing: Parameters, callback: Parameters) -> Uses:
    """Adds what the callback needs of the failing job's arguments to that job's own uses."""
    passed = [name for name in failure_job.parameters if name in failing.by_name]
    unannotated = {
        name
        for name in passed
        if callback.by_name[name].annotation in (Parameter.empty, Any, "Any")
    }
    return Uses(own.by_name or bool(passed), unannotated)


def _defaults(failing: Callable[..., Any], callback: Handler) -> bytes:
    """The failing job's defaults. One that cannot be stored gives way to the callback's own."""
    offered, wanted, found = parameters_of(failing), callback.parameters, []
    names = [name for name in offered.defaults if name in wanted.by_name]
    for name in names:
        try:
            default = {name: offered.defaults[name]}
            payload = _alone(failing, offered, name).encode((), default, sys.maxsize)
            _alone(callback.function, wanted, name).decode(payload)
        except (InvalidJob, Mismatch) as error:
            if name in wanted.required:
                label = label_of(callback.function)
                raise InvalidJob(
                    f"on_failure={label} needs {name!r}, and the default that {label_of(failing)} "
                    f"has for it cannot be passed on. Give {name!r} a default in {label} too. "
                    f"{error}"
                ) from None
        else:
            found.append(payload)
    return payloads.select(names, found)


def _alone(function: Callable[..., Any], parameters: Parameters, name: str) -> Arguments:
    """Return a codec for one parameter, since the others' annotations may not be defined yet."""
    parameter = parameters.by_name[name].replace(kind=Parameter.KEYWORD_ONLY)
    alone = Parameters({name: parameter}, parameters.scope)
    return Arguments(label_of(function), function, alone, Uses(always_tagged=[name]))
