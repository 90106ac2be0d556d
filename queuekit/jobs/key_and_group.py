"""The unique key and the group that a job's options give to each of its calls."""

from collections.abc import Mapping
from functools import lru_cache
from hashlib import blake2b
from typing import Any
from urllib.parse import quote

from queuekit.contracts import grouping, uniqueness
from queuekit.contracts.grouping import Limits
from queuekit.contracts.spec import Target
from queuekit.errors import InvalidJob
from queuekit.jobs import values
from queuekit.jobs.parameters import Parameters
from queuekit.jobs.templates import Template, canonical

OPTIONS = (
    *("unique", "unique_until", "debounce"),
    *("group", "concurrency", "rate", "ordered", "throttle_errors"),
)


class KeyAndGroup:
    def __init__(
        self, name: str, label: str, parameters: Parameters, options: Mapping[str, Any]
    ) -> None:
        if problem := _contradiction(options):
            raise InvalidJob(f"{label}: {problem}")
        self._inner_names = parameters.inner_names
        names = [*parameters.by_name, *self._inner_names.values()]
        if options.get("debounce") and not options.get("unique") and names:
            raise InvalidJob(
                f"{label}: debounce without unique would keep only the last of all its calls, "
                f"whatever their arguments. To debounce each {names[0]} apart, add "
                f'unique="{{{names[0]}}}". To keep just the last call, add unique="all".'
            )
        templates = {
            option: Template(text, names, f"{label}: {option}={text!r}")
            for option in ("unique", "group")
            if isinstance(text := options.get(option), str)
        }
        self._name = name
        self.has_templates = bool(templates)
        self._defaults = {self._inner_names.get(n, n): d for n, d in parameters.defaults.items()}
        self._unique: bool | Template = templates.get("unique") or options.get("unique", False)
        self.debounce: float = options.get("debounce", 0)
        self._mode = _key_mode(options)
        self.ordered: bool = options.get("ordered", False)
        rate, per = options.get("rate", (0, 0))
        errors, window = options.get("throttle_errors", (0, 0))
        slots = options.get("concurrency", int(self.ordered))
        limits = Limits(slots, rate, per, errors, window, int(self.ordered))
        self._limits = limits if any(limits) else None
        self._group = templates.get("group")
        self.has_key, self.has_group = bool(self._mode), bool(self._group or self._limits)

    def of(self, arguments: Mapping[str, Any]) -> tuple[str, str]:
        """Return the unique key and the group for these arguments, in their stored form."""
        if self._inner_names:  # A template may use either name.
            arguments = dict(arguments)
            for own, inner in self._inner_names.items():
                for name in arguments.keys() & {own, inner}:
                    arguments[own] = arguments[inner] = arguments[name]
        try:
            return self._key_of(arguments) if self._mode else "", self._group_of(arguments)
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise InvalidJob(
                f"{self._name}: its unique or group template does not fit these arguments "
                f"({type(error).__name__}: {error}). Change one or the other."
            ) from None

    def refuse_overrides(self, target: Target, options: Mapping[str, Any]) -> None:
        if options.get("queue", target.queue) != target.queue:
            raise InvalidJob(
                f"{self._name} has a unique key or a group, which belong to its queue "
                f"{target.queue!r}, so it cannot be sent to another. Remove queue=."
            )
        if self.ordered and options.get("priority", target.priority) != target.priority:
            raise InvalidJob(f"{self._name} is ordered, so no call can go first. Remove priority=.")

    def _key_of(self, arguments: Mapping[str, Any]) -> str:
        identity = []
        if isinstance(self._unique, Template):
            identity = self._unique.fill(arguments)
        elif self._unique:
            # Arguments that equal their defaults are left out. A default need not be JSON, and a
            # parameter that is added later with a default must not change the key.
            defaults = self._defaults
            identity = [
                f"{name}={canonical(value)}"
                for name, value in sorted(arguments.items())
                if name not in self._inner_names
                and (
                    type(value) is not type(default := defaults.get(name, ...)) or value != default
                )
            ]
        return self._mode + _digest(values.encode([self._name, *identity]))

    def _group_of(self, arguments: Mapping[str, Any]) -> str:
        if not self.has_group:
            return ""
        text = "".join(self._group.fill(arguments)) if self._group else self._name
        return _group(text, self._limits)


def _key_mode(options: Mapping[str, Any]) -> str:
    if options.get("debounce"):
        return uniqueness.DEBOUNCED
    if not options.get("unique"):
        return ""
    return uniqueness.FINISHED if options.get("unique_until") == "finished" else uniqueness.STARTED


@lru_cache(maxsize=16384)
def _group(text: str, limits: Limits | None) -> str:
    name = quote(text, safe=":/@=,+") or "%"
    if len(name) > 130:
        name = name[:97] + "~" + _digest(text.encode())
    if limits:
        # Jobs with different kinds of limit get different groups. Otherwise, pushing one would
        # remove the other's limit.
        kinds = {"o": limits.ordered, "r": limits.rate, "e": limits.errors}
        name += f"!{limits.concurrency}" + "".join(kind for kind in kinds if kinds[kind])
    return grouping.group_text(name, limits)


def _digest(data: bytes) -> str:
    return blake2b(data, digest_size=16).hexdigest()


def _contradiction(options: Mapping[str, Any]) -> str:
    """Return why these options cannot be used together, or "" if they can."""
    if "unique_until" in options and not (options.get("unique") or "debounce" in options):
        return "unique_until needs unique. Add unique=True, or a template."
    if "debounce" in options and options.get("unique_until") == "finished":
        return (
            "debounce collapses only dispatches that are waiting, so it cannot go with "
            "unique_until='finished'. To keep runs from overlapping, use concurrency=1."
        )
    if options.get("ordered") and options.get("concurrency", 1) != 1:
        return "ordered=True runs one job at a time. Remove concurrency."
    return ""
