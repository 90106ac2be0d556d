"""Reads what a handler has raised, however that exception behaves and however it is wrapped."""

import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from types import FrameType, FunctionType, TracebackType
from typing import Any, cast

from queuekit.errors import Fail, Release, Unwind
from queuekit.jobs.arguments import Corrupt

_OWN_CODE = f"{Path(__file__).parents[1]}/"
_LONGEST_CHAIN = 20
_MOST_STACKS = 256
_stacks: dict[object, str] = {}


def causes(error: BaseException) -> list[BaseException]:
    """The exceptions inside a group, such as a task group raises, or else the exception itself."""
    found, left = [], [error]
    while left:
        each = left.pop()
        if issubclass(type(each), BaseExceptionGroup):
            left += reversed(each.exceptions)  # type: ignore[attr-defined]
        else:
            found.append(each)
    return found


def releases(error: BaseException) -> list[Release]:
    """Return the `Release` exceptions in an error, or nothing if it also holds other errors."""
    found = causes(error)
    requests = [each for each in found if isinstance(each, Release)]
    return requests if len(requests) == len(found) else []


def only_unwinds(error: BaseException) -> bool:
    """Whether an error is nothing but a durable job's way of stopping its handler."""
    return all(isinstance(each, Unwind) for each in causes(error))


def describe(error: BaseException) -> str:
    """The exception's type and message. A group is described by what went wrong inside it."""
    found = causes(error)
    first, *others = [each for each in found if not isinstance(each, Release | Unwind)] or found
    if isinstance(first, Fail | Corrupt):
        text = _message(first)
    else:
        text = _formatted(first, lambda each: traceback.format_exception_only(each)).strip()
    return f"{text} (and {len(others):,} more)" if others else text


def class_path(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def format_traceback(error: BaseException) -> str:
    return _formatted(error, _traceback_lines)


def _traceback_lines(error: BaseException) -> list[str]:
    """In an outage thousands of jobs fail at one place, so a plain stack is formatted only once."""
    first = frames = frames_of(error)
    is_chained = error.__cause__ is not None or error.__context__ is not None
    if not frames or is_chained or isinstance(error, BaseExceptionGroup | NameError):
        return traceback.format_exception(type(error), error, frames)
    places = []
    while frames:
        code = frames.tb_frame.f_code
        places.append((code, code.co_filename, frames.tb_lasti, frames.tb_lineno))
        frames = frames.tb_next
    if (stack := _stacks.get(key := tuple(places))) is None:
        if len(_stacks) >= _MOST_STACKS:
            _stacks.clear()
        stack = _stacks[key] = "".join(traceback.format_tb(first))
    return ["Traceback (most recent call last):\n", stack, *traceback.format_exception_only(error)]


def frames_of(error: BaseException) -> TracebackType | None:
    """Return an error's traceback, starting at the first frame of the application's code."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename.startswith(_OWN_CODE):
        frames = frames.tb_next
    return frames


def fit_to_report(error: BaseException, scrub: Callable[[str], str]) -> BaseException:
    """The exception itself, or a copy if it quotes a secret or would break whatever formats it."""
    try:
        _read_notes(error)
        text = "".join(traceback.format_exception(error)) + repr(error)
        if scrub(text) == text:
            return error
    except Exception:
        pass
    return _plain_copy(error, scrub, _LONGEST_CHAIN)


def hide_local_variables(error: BaseException) -> None:
    """Remove the local variables from an error's tracebacks, since they include the arguments.

    Django's error mails, loguru and trackers would show them. The frames are replaced by empty
    ones, because clearing them would close any that is still suspended.
    """
    seen, left = set[int](), [error]
    while left:
        if id(each := left.pop()) in seen:
            continue
        seen.add(id(each))
        left += [other for other in (each.__cause__, each.__context__) if other is not None]
        if issubclass(type(each), BaseExceptionGroup):
            left += each.exceptions  # type: ignore[attr-defined]
        frames = None
        for frame, line in reversed(list(traceback.walk_tb(each.__traceback__))):
            frames = TracebackType(frames, _empty_copy(frame, line or 0), 0, line or 0)
        BaseException.with_traceback(each, frames)  # A frozen dataclass refuses an assignment.


def _empty_copy(frame: FrameType, line: int) -> FrameType:
    """Return a frame with the same file, function and line, but no variables.

    Python cannot create a frame directly, so this takes that of a generator that has not started.
    """

    def template() -> Iterator[None]:
        yield

    file, name = frame.f_code.co_filename, frame.f_code.co_name
    code = template.__code__.replace(co_filename=file, co_name=name, co_firstlineno=line)
    module = {key: frame.f_globals.get(key) for key in ("__name__", "__file__")}
    return cast(FrameType, FunctionType(code, module)().gi_frame)


def _formatted(error: BaseException, format: Callable[[BaseException], list[str]]) -> str:
    try:
        _read_notes(error)
        return "".join(format(error))
    except Exception:  # For example, its `__getattr__` raises KeyError for `__notes__`.
        return "".join(format(_plain_copy(error, str, _LONGEST_CHAIN)))


def _read_notes(error: BaseException) -> None:
    """Raise if `__notes__` cannot be read, which would break Sentry.

    From Python 3.13, `traceback` hides that failure, so it is tested here.
    """
    getattr(error, "__notes__", None)


def _plain_copy(error: BaseException, scrub: Callable[[str], str], depth: int) -> BaseException:
    """An ordinary exception with the same type name, message, traceback and causes."""
    kind = type(error)
    names = {"__module__": kind.__module__, "__qualname__": kind.__qualname__}
    copy: Any
    if depth and isinstance(error, BaseExceptionGroup):
        inner = [_plain_copy(each, scrub, depth - 1) for each in error.exceptions]
        copy = type(kind.__name__, (ExceptionGroup,), names)(scrub(error.message), inner)
    else:
        copy = type(kind.__name__, (Exception,), names)(scrub(_message(error)))
    if depth and error.__cause__ is not None:
        copy.__cause__ = _plain_copy(error.__cause__, scrub, depth - 1)
    elif depth and error.__context__ is not None and not error.__suppress_context__:
        copy.__context__ = _plain_copy(error.__context__, scrub, depth - 1)
    copy.__traceback__ = error.__traceback__
    return cast(BaseException, copy)


def _message(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return "<its message cannot be read>"
