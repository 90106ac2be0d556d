"""What a search asks for, and which jobs match it."""

import json
import math
import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any, Literal, NamedTuple, get_args

import msgspec
from msgspec import Struct

from queuekit.admin.causes import has_cause
from queuekit.contracts import Filter
from queuekit.contracts.workflow import Span
from queuekit.dispatch.info import JobInfo, JobState
from queuekit.errors import QueueError, suggestion

STATES: tuple[JobState, ...] = get_args(JobState)

_QUOTED = r'"(?:[^"\\]|\\.)*"'
_TERM = re.compile(
    rf'(?P<shown>"[^"\s]+")\s*:\s*(?P<json>{_QUOTED}|[^\s,"{{}}\[\]]+)\s*[,}}]?'
    rf"""|(?P<name>[^\W\d]\w*)=(?P<typed>{_QUOTED}|'[^']*'|[^\s"']\S*)"""
    rf"""|(?P<phrase>{_QUOTED}|'[^']*'(?!\w)|“[^”]*”)"""
    r"""|(?P<word>[^\s{]\S*)"""
)


class Argument(NamedTuple):
    """An argument that must have one of some values."""

    name: str
    values: tuple[Any, ...]
    """As plain JSON data."""
    nested: bool = False
    """Whether a member of that name inside an argument counts too."""

    @classmethod
    def typed(cls, name: str, text: str, *, nested: bool = False) -> "Argument":
        """From text that a person typed, in which `8` can mean the number or the string."""
        text = text.strip()
        try:
            value = msgspec.json.decode(text)
        except (ValueError, msgspec.DecodeError, RecursionError):
            is_quoted = len(text) > 1 and text[0] == text[-1] == "'"
            spelled = {"True": (True,), "False": (False,), "None": (None,)}.get(text, ())
            return cls(name, (text[1:-1] if is_quoted else text, *spelled), nested)
        return cls(name, (value,) if isinstance(value, str) else (value, text), nested)

    def found_in(self, arguments: dict[str, Any]) -> Iterator[Any]:
        """The values that it has in a job's arguments."""
        left: list[Any] = [arguments]
        while left:
            each = left.pop()
            if isinstance(each, dict) and self.name in each:
                yield each[self.name]
            if self.nested and isinstance(each, dict | list):
                left += each.values() if isinstance(each, dict) else each

    def matches(self, arguments: dict[str, Any]) -> bool:
        return any(
            found == value and isinstance(found, bool) == isinstance(value, bool)
            for found in self.found_in(arguments)
            for value in self.values
        )


class InBatch(NamedTuple):
    """The jobs of a batch."""

    id: str
    spans: tuple[Span, ...] = ()
    """Those of its members, which also cover the jobs of the batches inside it."""

    def holds(self, job: JobInfo) -> bool:
        return job.batch == self.id or any(span.holds(job.id) for span in self.spans)


class Query(Struct, frozen=True, dict=True):
    """A job matches if it meets every condition that is given."""

    state: JobState | None = None
    queue: str | None = None
    name: str = ""
    """The job's name, or the end of it after a dot."""
    arguments: tuple[Argument, ...] = ()
    text: str = ""
    """What a person typed into a search box. It is an id, or any number of these: words and quoted
    phrases, which must be in the name, an error or the visible arguments, and exact arguments in
    the form `order_id=8` or `"order_id": 8`."""
    since: float = 0
    until: float = math.inf
    """Bounds on the job's `at`, in seconds since the epoch. Both are included."""
    cause: str = ""
    """The key of a `FailureGroup`."""
    batch: InBatch | None = None

    @property
    def narrows(self) -> bool:
        """Whether it asks for more than a state and a queue."""
        return self != Query(self.state, self.queue)

    @cached_property
    def exact(self) -> list[Argument]:
        """The conditions on arguments, with those in the text."""
        return [*self.arguments, *(each for each in self._terms if isinstance(each, Argument))]

    @cached_property
    def phrases(self) -> list[tuple[str, str]]:
        """The text's words and phrases without case, each also as JSON would spell it."""
        folded = (each.casefold() for each in self._terms if isinstance(each, str))
        return [(each, json.dumps(each, ensure_ascii=False)[1:-1]) for each in folded]

    @cached_property
    def _terms(self) -> list[Argument | str]:
        return [_term(found) for found in _TERM.finditer(self.text)]

    def has_name(self, name: str) -> bool:
        """The names of queuekit's own jobs start with `@`, and match only when they or the
        failed jobs are asked for."""
        if not self.name:
            return self.state == "failed" or not name.startswith("@")
        return name == self.name or name.endswith(f".{self.name}")

    def has_phrases(self, text: str) -> bool:
        text = text.casefold()
        return all(plain in text or escaped in text for plain, escaped in self.phrases)

    def matches(self, job: JobInfo) -> bool:
        if not (
            self.state in (None, job.state)
            and self.queue in (None, job.queue)
            and self.has_name(job.name)
            and (not job.at or round(self.since, 6) <= job.at.timestamp() <= round(self.until, 6))
            and all(each.matches(job.arguments or {}) for each in self.exact)
            and (not self.cause or has_cause(job, self.cause))
            and (not self.batch or self.batch.holds(job))
        ):
            return False
        if not self.phrases:
            return True
        errors = "\n".join(attempt.error for attempt in job.attempts)
        arguments = job.corrupt_payload or msgspec.json.encode(job.arguments or {}).decode()
        return self.has_phrases(f"{job.name}\n{job.error}\n{errors}\n{arguments}")

    def for_store(self) -> Filter:
        """What a store can check by itself. It lets through every job that matches."""
        parts = []
        for each in self.exact:
            spellings = {plain_spelling(value).strip('"') for value in each.values}
            for part in (each.name, spellings.pop() if len(spellings) == 1 else ""):
                if re.fullmatch(r"[\w@.+ -]+", part, re.ASCII):  # JSON has one way to write it.
                    parts.append(part.encode())
        return Filter(self.name, tuple(parts))


def plain_spelling(value: Any) -> str:
    """How the JSON of every equal value starts. Empty if there are many ways to write it."""
    if isinstance(value, dict | list) or (type(value) in (int, float) and abs(value) >= 1e15):
        return ""
    is_whole = isinstance(value, float) and value.is_integer()
    return msgspec.json.encode(int(value) if is_whole else value).decode()


def state_named(text: object, option: Literal["state", "--state"] = "state") -> JobState:
    word = str(text).strip().strip("\"'").lower()
    for state in STATES:
        if state == word:
            return state
    others = {"done": "succeeded", "finished": "succeeded", "pending": "ready", "queued": "ready"}
    hint = suggestion(others.get(word, word), STATES)
    raise QueueError(f"{option} {text!r} must be one of {', '.join(STATES)}.{hint}")


def _term(found: re.Match[str]) -> Argument | str:
    if found["shown"]:
        return Argument.typed(found["shown"][1:-1], found["json"], nested=True)
    if found["name"]:
        return Argument.typed(found["name"], found["typed"].removesuffix(","), nested=True)
    if found["phrase"]:
        return found["phrase"][1:-1].replace('\\"', '"')
    return found["word"].strip("\"'`") or found["word"]
