"""Picks out a block's jobs that may match a query, without decoding them one by one."""

import re
from collections.abc import Iterator, Sequence

import msgspec

from queuekit.admin.query import Argument, Query, plain_spelling
from queuekit.history.arguments import CUT, LONGEST_TEXT, NOT_KEPT
from queuekit.history.blocks import Reader
from queuekit.jobs.secrets import HIDDEN


class Selector:
    """Call it with a block. `Query.matches` has the last word on the jobs that it picks."""

    def __init__(self, query: Query) -> None:
        self._query = query
        self._patterns = [_pattern(each) for each in query.exact]
        self._marks = {
            (each.name, mark): re.compile(re.escape(_key(each)) + rest)
            for each in query.exact
            for mark, rest in _marks(each)
        }
        self.warnings: list[str] = []
        """About arguments that were asked for, and that some records lack."""

    def __call__(self, block: Reader) -> Sequence[int]:
        query = self._query
        kinds = {
            kind
            for kind in block.distinct_kinds
            if query.state in (None, kind.state) and query.has_name(kind.name)
        }
        if not kinds:
            return ()
        for (name, mark), pattern in list(self._marks.items()):
            if any(block.kinds[index] in kinds for index in _lines_with(pattern, block, mark)):
                self.warnings.append(_WARNINGS[mark].format(name=name))
                del self._marks[name, mark]
        indexes: Sequence[int] = range(block.count)
        for pattern in self._patterns:
            if not (lines := set(_lines_with(pattern, block))):
                return ()
            indexes = sorted(lines.intersection(indexes))
        if query.phrases:
            indexes = self._with_phrases(block, indexes)
        if len(kinds) < len(block.distinct_kinds):
            indexes = [index for index in indexes if block.kinds[index] in kinds]
        return indexes

    def _with_phrases(self, block: Reader, indexes: Sequence[int]) -> Sequence[int]:
        errors = {at: "\n".join(each.error for each in runs) for at, runs in block.attempts.items()}
        text = block.argument_text.decode(errors="replace")
        names = (kind.name for kind in block.distinct_kinds)
        if not self._query.has_phrases("\n".join([*names, *errors.values(), text])):
            return ()
        lines = text.split("\n")
        return [
            at
            for at in indexes
            if self._query.has_phrases(f"{block.kinds[at].name}\n{errors.get(at, '')}\n{lines[at]}")
        ]


_WARNINGS = {
    NOT_KEPT: "The history does not keep the argument {name} of some of these jobs, so a search by "
    'it misses them once they have finished. To keep it from now on, use @job(history="full").',
    HIDDEN: "The argument {name} is secret, so no job can be found by it.",
    CUT: "The history keeps only the start of a long value of {name}, so a search by the whole "
    "value misses the jobs that have finished.",
}


def secret_warning(name: str) -> str:
    return _WARNINGS[HIDDEN].format(name=name)


def _key(argument: Argument) -> bytes:
    return msgspec.json.encode(argument.name) + b":"


def _pattern(argument: Argument) -> re.Pattern[bytes]:
    """The history writes all its JSON in one way, without spaces."""
    spellings = [plain_spelling(value).encode() for value in argument.values]
    values = b"(?:%b)(?![0-9])" % b"|".join(map(re.escape, spellings)) if all(spellings) else b""
    return re.compile(re.escape(_key(argument)) + values)


def _marks(argument: Argument) -> Iterator[tuple[str, bytes]]:
    """Each mark that could stand where the wanted value was, and a pattern for such a value."""
    for mark in (NOT_KEPT, HIDDEN):
        yield mark, re.escape(msgspec.json.encode(mark))
    if any(len(str(value)) > LONGEST_TEXT for value in argument.values):
        yield CUT, b".*" + re.escape(CUT.encode())


def _lines_with(pattern: re.Pattern[bytes], block: Reader, mark: str = "") -> Iterator[int]:
    """`mark` is a part of every match, which is quicker to look for than the pattern."""
    text, line, counted_to = block.argument_text, 0, 0
    for found in pattern.finditer(text) if mark.encode() in text else ():
        line += text.count(b"\n", counted_to, found.start())
        counted_to = found.start()
        yield line
