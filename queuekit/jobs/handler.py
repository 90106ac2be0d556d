"""The functions that `@job` has marked, by name."""

import inspect
import sys
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar
from weakref import WeakSet

from queuekit.contracts import Reserved, uniqueness
from queuekit.contracts.spec import JobSpec, read_headers
from queuekit.errors import InvalidJob, SoftTimeout
from queuekit.jobs.arguments import Arguments, Uses
from queuekit.jobs.decorators import parameters_of
from queuekit.jobs.definitions import Definition, is_in_class, is_wrapped, label_of
from queuekit.jobs.key_and_group import KeyAndGroup
from queuekit.jobs.parameters import Parameters
from queuekit.jobs.returned import Returned
from queuekit.settings import project


class Handler:
    # The executor reads these for each job. Slots keep that fast, although `cached_property` needs
    # a `__dict__`.
    __slots__ = (
        "__dict__",
        "__weakref__",
        "function",
        "has_time_limits",
        "is_async",
        "key_and_group",
        "middleware",
        "spec",
    )
    soft_timeout_error: ClassVar[type[BaseException]] = SoftTimeout

    def __init__(
        self,
        function: Callable[..., Any],
        spec: JobSpec,
        fail_on: tuple[type[BaseException], ...],
        key_and_group: KeyAndGroup | None,
        middleware: tuple[Callable[..., Any], ...],
        parameters: Parameters,
        uses: Uses,
    ) -> None:
        self.function = function
        self.spec = spec
        self.is_async = spec.is_async
        expires = spec.target.expires is not None or read_headers(spec.target.headers).expires_at
        self.has_time_limits = bool(spec.soft_timeout or expires)
        self.fail_on = fail_on
        self.key_and_group = key_and_group
        self.middleware = middleware
        self.parameters = parameters
        timing = (spec.cron, spec.timezone, spec.every) if spec.is_scheduled else None
        self.definition = Definition(function, timing)
        self.marked: object = None
        """What `@job` returned for the function."""
        self._uses = uses
        self._is_replaced = False
        self._equivalents = WeakSet([self])
        """The handlers whose dispatches this one runs: itself and earlier, equal definitions."""

    @cached_property
    def arguments(self) -> Arguments:
        """Built on first use, when the module has been imported and its annotations resolve."""
        self.check()
        return Arguments(self.spec.target.name, self.function, uses=self._uses)

    @cached_property
    def returned(self) -> Returned:
        return Returned.of(self.function)

    def check(self) -> None:
        """Raises `InvalidJob` if a worker would not run what a plain call of this job runs."""
        name = self.spec.target.name
        if self._is_replaced:
            raise InvalidJob(
                f"{name} has been defined again since, with other variables, and a worker would "
                "run that one. Use the newest definition, or give each its own name=."
            )
        if self.definition.is_at_top_level and is_wrapped(self.marked, self.function):
            raise InvalidJob(
                f"{name} has a decorator above @job, which a worker would skip. Move @job to the "
                "top, above the function's other decorators."
            )

    def take_name_from(self, earlier: "Handler") -> None:
        """Replace an earlier handler of the same name.

        Raises `InvalidJob` unless this is a new definition of the same job.
        """
        verdict = self.definition.compare(earlier.definition)
        if verdict == "conflict":
            raise InvalidJob(
                f"Two jobs are named {self.spec.target.name!r}: {earlier.definition} and "
                f"{self.definition}. They differ in their code, their schedule or the values that "
                "they hold, and a worker finds a job only by its name. Give each its own name=."
            )
        for handler in list(earlier._equivalents):
            if verdict == "same":
                self._equivalents.add(handler)
            else:
                handler._is_replaced = True
                vars(handler).pop("arguments", None)

    def missing_key_and_group(self, job: Reserved) -> tuple[str, str] | None:
        """Return the unique key and group that a job lacks, or None if it lacks neither.

        A job that was dispatched by name has neither, because its producer did not have this code.
        """
        key_and_group = self.key_and_group
        if not key_and_group or (
            (job.key or not key_and_group.has_key) and (job.group or not key_and_group.has_group)
        ):
            return None
        key, group = key_and_group.of(self.arguments.named(job.payload))
        headers = read_headers(job.headers)
        if job.key:
            is_spent = job.key[0] == uniqueness.STARTED
            key = uniqueness.in_mode(job.key, uniqueness.FREED) if is_spent else job.key
        elif (job.attempts and job.attempts.count) or headers.place:
            # It has run, or a workflow waits for it, so it must not be dropped as a duplicate.
            key = key and uniqueness.in_mode(key, uniqueness.FREED)
        return key, group


handlers: dict[str, Handler] = {}


def register(handler: Handler) -> None:
    name = handler.spec.target.name
    if earlier := handlers.get(name):
        handler.take_name_from(earlier)
    handlers[name] = handler


def default_name(function: Callable[..., Any]) -> str:
    module = function.__module__
    if module in ("__main__", "__mp_main__"):
        main = sys.modules[module]
        if main.__spec__:
            module = main.__spec__.name
        elif file := getattr(main, "__file__", None):
            module = project.import_name(Path(file).resolve(), project.find_root())[1]
    return f"{module}.{function.__name__}"


def check_function(function: Any, has_name: bool) -> Parameters:
    """Refuses what cannot be a job, and returns the parameters of what can."""
    if not callable(function) or isinstance(function, type):
        raise InvalidJob(
            f"@job marks a function, not {function!r}. Options go by name: @job(queue='mail')."
        )
    label = label_of(function)
    if not has_name and label == "<lambda>":
        raise InvalidJob("A lambda has no name by which a worker could find it. Use `def`.")
    if not has_name and not hasattr(function, "__name__"):
        raise InvalidJob(
            f"This {label} object has no name by which a worker could find it. Give it one: "
            "@job(name='shop.send_mail')."
        )
    for each in (function, type(function).__call__):
        if inspect.isgeneratorfunction(each) or inspect.isasyncgenfunction(each):
            raise InvalidJob(f"{label} yields, so a call would not run it. Remove yield.")
    parameters = parameters_of(function)
    if parameters.required[:1] in (("self",), ("cls",)) or (
        parameters.positional[:1] in (("self",), ("cls",)) and is_in_class(function)
    ):
        raise InvalidJob(f"{label} is a method. A job must be a plain function.")
    return parameters
