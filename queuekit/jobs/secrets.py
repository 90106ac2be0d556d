"""Keeps secret arguments out of what people read. The store still holds them as they are."""

import base64
import inspect
import json
import logging
import re
import traceback
import typing
from collections import ChainMap, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property, lru_cache
from types import FunctionType
from typing import Any, Protocol
from urllib.parse import quote, quote_plus, unquote

import msgspec

from queuekit.contracts.spec import read_headers
from queuekit.jobs.decorators import declared_parameters, parameters_of
from queuekit.jobs.forwarding import closure_of
from queuekit.jobs.handler import handlers
from queuekit.jobs.introspection import annotations
from queuekit.jobs.parameters import Parameters
from queuekit.jobs.payloads import plain_arguments
from queuekit.jobs.values import DEEPEST

log = logging.getLogger("queuekit")

HIDDEN = "[hidden]"
WHOLE_VALUE = "@value"

_SECRET_NAME = re.compile(
    r"pass_?(?:word|wd|phrase|code)|(?:secret|token|credential)s?(?:_|$)"
    r"|(?:^|_)(?:pwd|auth|authori[sz]ation|bearer|jwt|cookies?|otp|cvv|cvc|ssn|card_number"
    r"|(?:api|access|secret|private|signing|encryption|session|licen[sc]e)_?keys?)(?:_|$)"
)
_ABOUT_A_SECRET = re.compile(
    r"_(?:ids?|count|name|type|limit|length|at|ttl)$|^(?:max|num)_"
    r"|(?:input|output|prompt|completion|total)_tokens$"
)
_URL_PASSWORD = re.compile(r"(://[^\s:/@]{0,200}:)([^\s/]{1,500})(?=@)")
_PARAMETER = re.compile(r"[?&#](?:amp;)?([\w.%\[\]-]{1,100})=")
_VALUE = re.compile(r"""[^\s&#"'<>)]+""")
_SECRET_IN_QUERY = re.compile(r"(?i)key|code|pass|sig|(?:.*[_-])?(?:signature|subscription-key)")
"""Names that are harmless for an argument, and are credentials in a URL."""
_SHORT = 6
"""A secret shorter than this is hidden only as a whole word, so as to spare unrelated text."""


class Secret:
    """Marks a parameter, or a field of its type, as secret: `Annotated[str, Secret]`."""


class _Stored(Protocol):
    name: str
    payload: bytes
    headers: str


class Hider:
    """Replaces the secrets in plain JSON data, and remembers what they were."""

    def __init__(self, marked: Iterable[str] = ()) -> None:
        self._marked = set(map(_bare, marked))
        self.values: list[str] = []

    def is_secret(self, key: str) -> bool:
        return is_secret_name(key) or bool(self._marked and _bare(key) in self._marked)

    def hide(self, value: Any, depth: int = 0) -> Any:
        if depth > 2 * DEEPEST:
            return self._hide_whole(value)
        if isinstance(value, dict):
            return {
                _hide_in_urls(key, self.values): (
                    self._hide_whole(each) if self.is_secret(key) else self.hide(each, depth + 1)
                )
                for key, each in value.items()
            }
        if isinstance(value, list):
            if len(value) == 2 and isinstance(value[0], str) and _is_header(value[0]):
                return [value[0], self._hide_whole(value[1])]
            return [self.hide(each, depth + 1) for each in value]
        return _hide_in_urls(value, self.values) if isinstance(value, str) else value

    def _hide_whole(self, value: Any) -> Any:
        left = [value]
        while left:
            each = left.pop()
            if isinstance(each, dict | list):
                left += each.values() if isinstance(each, dict) else each
            elif not isinstance(each, bool | None):
                self.values.append(str(each))
        return None if value is None else HIDDEN


class Secrets:
    """Finds one job's secrets, and hides them in text.

    It is true if the job has any. `marked` names further arguments to treat as secret.
    """

    def __init__(self, job: _Stored, marked: tuple[str, ...] = ()) -> None:
        marked += read_headers(job.headers).secrets
        if handler := handlers.get(job.name):  # It may have been dispatched without its code.
            marked += read_headers(handler.spec.target.headers).secrets
        self._hider = Hider(marked)
        self._values = self._hider.values
        self.arguments: dict[str, Any] | None = None
        """The arguments with their secrets hidden, or None if they cannot be read."""
        with suppress(ValueError, msgspec.DecodeError, RecursionError):
            self.arguments = self._hider.hide(plain_arguments(job.payload))

    def __bool__(self) -> bool:
        return bool(self._values)

    def scrub(self, text: str) -> str:
        """Hide the job's secrets in a text, and also those of any URL in it."""
        if not text:
            return text
        for spelling in self._spellings:
            if len(spelling) >= _SHORT:
                text = text.replace(spelling, HIDDEN)
            elif spelling in text:
                text = re.sub(rf"(?<!\w){re.escape(spelling)}(?!\w)", HIDDEN, text)
        return _hide_in_urls(text, [])

    def hide_in_value(self, name: str, value: Any, marked: tuple[str, ...] = ()) -> Any:
        """Hide a saved value as an argument of that name would be, and the job's secrets in it."""
        hider = Hider(marked)
        if hider.is_secret(name) or WHOLE_VALUE in marked:
            return None if value is None else HIDDEN
        return self._scrub_texts(hider.hide(value)) if self else hider.hide(value)

    def _scrub_texts(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self.scrub(key): self._scrub_texts(each) for key, each in value.items()}
        if isinstance(value, list):
            return list(map(self._scrub_texts, value))
        return self.scrub(value) if isinstance(value, str) else value

    def scrub_cut(self, text: str) -> str:
        """Like `scrub`, for a text that may have been cut off in the middle of a secret."""
        text = self.scrub(text)
        if not self:
            return text
        for start in range(len(text) - _SHORT + 1):
            if any(value.startswith(text[start:]) for value in self._values):
                return text[:start] + HIDDEN
        return text

    def scrub_corrupt(self, payload: bytes) -> str:
        """Return a corrupt payload as text, hiding all that follows the first secret's name.

        In damaged JSON there is no telling where a value ends.
        """
        text = payload.decode(errors="backslashreplace")
        for key in re.finditer(r"""(?<![\w-])([\w-]{1,100})["']?\s{0,9}[:=]""", text):
            if self._hider.is_secret(key[1]):
                text = text[: key.end()] + HIDDEN
                break
        return _hide_in_urls(text, [])

    @cached_property
    def _spellings(self) -> list[str]:
        """Every form of the secrets to look for, longest first."""
        found = {each for value in self._values for each in _spellings(value) if each.strip()}
        return sorted(found, key=len, reverse=True)


def may_hold_url_secret(text: str) -> bool:
    return "://" in text or ("?" in text and "=" in text)


def _hide_in_urls(text: str, found: list[str]) -> str:
    """Hide passwords and the secret parameters of queries, and add them to `found`.

    A query counts without a scheme too, because HTTP clients quote only the path in their errors.
    """
    if not may_hold_url_secret(text):
        return text

    def hide(match: re.Match[str]) -> str:
        found.extend({match[2], unquote(match[2])} - {HIDDEN})
        return match[1] + HIDDEN

    parts: list[str] = []
    text, copied_to = _URL_PASSWORD.sub(hide, text), 0
    for name in _PARAMETER.finditer(text):
        word = unquote(name[1])
        is_secret = is_secret_name(word) or _SECRET_IN_QUERY.fullmatch(word)
        if is_secret and name.start() >= copied_to and (value := _VALUE.match(text, name.end())):
            found.extend({value[0], unquote(value[0])} - {HIDDEN})
            parts += text[copied_to : value.start()], HIDDEN
            copied_to = value.end()
    return "".join(parts) + text[copied_to:]


@lru_cache(maxsize=4096)
def is_secret_name(name: str) -> bool:
    words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|[^A-Za-z0-9]+", "_", name[:200]).lower()
    words = words.rstrip("0123456789")
    return bool(_SECRET_NAME.search(words)) and not _ABOUT_A_SECRET.search(words)


def _bare(name: str) -> str:
    """Normalise a name, so that its snake, camel and kebab case forms are equal."""
    return name.replace("_", "").replace("-", "").lower()


def _is_header(name: str) -> bool:
    """Whether it names a secret HTTP header. Headers often come as pairs of name and value."""
    return name.lower() in ("authorization", "proxy-authorization", "cookie", "x-api-key")


def _spellings(value: str) -> Iterator[str]:
    """Yield the forms in which an error message might quote a secret."""
    yield from (value, repr(value)[1:-1], json.dumps(value)[1:-1], repr(value.encode())[2:-1])
    yield from (quote(value), quote(value, safe=""), quote_plus(value))
    yield from (part for part in value.split() if len(part) >= 2 * _SHORT)
    yield from (line for line in value.splitlines() if len(line) >= _SHORT)
    with suppress(ValueError):  # Bytes are stored in base64.
        raw = base64.b64decode(value, validate=True)
        if len(raw) >= _SHORT:
            yield repr(raw)[2:-1]
            yield raw.decode()


def marked_names(function: Callable[..., Any]) -> tuple[str, ...]:
    """The names to hide in its payloads, besides those that look secret by themselves."""
    own, captured = parameters_of(function), _captured_by(inspect.unwrap(function))
    hints = (
        ({name: one.annotation for name, one in each.by_name.items()}, each.scope)
        for each in (own, declared_parameters(function), *captured)
    )
    names = _marked(hints)

    def is_secret(name: str) -> bool:
        return name in names or is_secret_name(name)

    if any(is_secret(name) for each in captured for name in each.positional):
        names.add(own.var_positional)
    # Where a parameter has a default, a dispatch cannot tell that its arguments will be shifted.
    may_shift = not own.positions_known and own.defaults.keys() & own.positional
    if may_shift and any(map(is_secret, own.positional)):
        names.update(own.positional)
    # A decorator's parameters can have other names than those of the function inside it.
    for name, other in (*own.inner_names.items(), *own.renamed.items()):
        if is_secret(other) and not is_secret(name):
            names.add(name)
    return tuple(sorted(names - {""}))


def marked_in_value(hint: Any, scope: dict[str, Any]) -> tuple[str, ...]:
    """The names to hide in a value with this annotation. `WHOLE_VALUE` stands for all of it."""
    return tuple(sorted(_marked([({WHOLE_VALUE: hint}, scope)])))


def _captured_by(function: Any) -> list[Parameters]:
    """Return the parameters of the functions that a wrapper may pass its `*args` to.

    This is for a wrapper that does not use `functools.wraps`.
    """
    if type(function) is not FunctionType or not declared_parameters(function).var_positional:
        return []
    captured = closure_of(function).values()
    return [declared_parameters(each) for each in captured if type(each) is FunctionType]


def _marked(annotated: Iterable[tuple[dict[str, Any], dict[str, Any]]]) -> set[str]:
    """Return the names, and those of their types' fields, that are marked `Secret`.

    The annotations come by name, together with the scope in which they were written.
    """
    names: set[str] = set()
    seen: set[type] = set()

    def is_marked(hint: Any, scope: dict[str, Any]) -> bool:
        hint = getattr(hint, "__forward_arg__", hint)
        if isinstance(hint, str):
            try:
                # A name that is not defined yet must not hide a mark beside it.
                known = ChainMap(scope, scope.get("__builtins__", {}), defaultdict(lambda: Any))
                resolved = eval(hint, {}, known)
            except Exception:
                resolved = None
            if re.search(r"\bSecret\b", hint):
                return True
            return resolved != hint and is_marked(resolved, scope)
        if hint is Secret or isinstance(hint, Secret):
            return True
        if isinstance(hint, type) and hint not in seen:
            seen.add(hint)
            for base in hint.__mro__:
                namespace = getattr(inspect.getmodule(base), "__dict__", scope)
                if not base.__module__.startswith(("pydantic.", "builtins")):
                    with suppress(NameError):
                        collect(annotations(base), namespace)
        origin, parts = typing.get_origin(hint), typing.get_args(hint)
        if origin is typing.Literal:
            return False
        if origin is typing.Annotated:  # Its strings are notes, not types.
            parts = (parts[0], *(part for part in parts[1:] if not isinstance(part, str)))
        if type(hint).__name__ == "TypeAliasType" and hint not in seen:
            seen.add(hint)
            with suppress(NameError):
                marked = is_marked(hint.__value__, scope)
                seen.discard(hint)
                return marked
        # Every part is visited, because each visit also collects marked fields.
        marks = [is_marked(part, scope) for part in parts]
        return any(marks)

    def collect(hints: dict[str, Any], scope: dict[str, Any]) -> None:
        names.update([name for name, hint in hints.items() if is_marked(hint, scope)])

    for hints, scope in annotated:
        collect(hints, scope)
    return names


def log_exception(job: _Stored, message: str, *args: object) -> None:
    """`log.exception`, for an exception that may quote the job's arguments."""
    if secrets := Secrets(job):
        log.error(f"{message}\n%s", *args, secrets.scrub(traceback.format_exc()).rstrip())
    else:
        log.exception(message, *args)
