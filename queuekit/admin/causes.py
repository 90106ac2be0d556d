"""Tells which failures have the same cause: their errors differ only in the data that they quote.

Numbers, addresses and the job's own arguments are plainly data. A name looks like any other word,
so it shows only across many errors that are equal apart from one short stretch.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from hashlib import blake2b
from http import HTTPStatus
from typing import NamedTuple

from queuekit.dispatch.info import JobInfo

_STATUS = re.compile(
    r"(?i:\b(?:http(?:/[\d.]+)?|status|code|error|errno|returned|responded with|response)"
    r"(?:[ _](?:code|error))?\W{1,3}([1-5]\d\d)\b(?![.,]\d))"
    r"|\b([45]\d\d) (?:Client Error|Server Error|[A-Z][a-z]+)"
)
"""A number that the error calls a status or a code. It names the cause, unlike other numbers."""
_ERROR_STATUSES = {str(status.value) for status in HTTPStatus if status >= 400}
_DATA = re.compile(r"""(?<!\w)(?:'[^']*\d[^']*'|"[^"]*\d[^"]*")|[\w.+-]+@[\w.-]+|\S*\d\S*""")
_TOKEN = re.compile(r"[\w#]+(?:['\u2019-][\w#]+)*|\S")
_KEY = re.compile(r"\w+-([0-9]{1,3})-([0-9]{1,3})")

_LONGEST_STRETCH = 6
"""The most tokens that a name can have."""
_ENOUGH_NAMES, _ENOUGH_WORDS = 5, 10
"""A stretch is data once it has so many different values, with or without a capital letter."""


class Wording(NamedTuple):
    """An error without what is plainly data."""

    source: str
    """The job's name, the exception's name and the status."""
    tokens: tuple[str, ...]
    """Words and punctuation. Data is `#`, and capitalised words in a row are one token."""

    @property
    def key(self) -> str:
        return _digest(self)

    def key_around(self, before: int, after: int) -> str | None:
        """The key of all wordings that begin and end with so many of the same tokens."""
        if not (fixed := self.around(before, after)):
            return None
        return f"{_digest((self.source, *fixed))}-{before}-{after}"

    def around(self, before: int, after: int) -> tuple[Sequence[str], Sequence[str]] | None:
        """Those tokens, or None if too much or nothing lies between them."""
        end = len(self.tokens) - after
        start, rest = self.tokens[:before], self.tokens[end:]
        fits = 0 < end - before <= min(2 * _count_words(start + rest) + 1, _LONGEST_STRETCH)
        return (start, rest) if fits else None


def wording_of(job: JobInfo) -> Wording:
    kind, _, message = job.error.partition(": ")
    if " " in kind:  # It is not the name of an exception.
        kind, message = "", job.error
    status = next((found[1] or found[2] for found in _STATUS.finditer(job.error)), "")
    values = (each for each in (job.arguments or {}).values() if type(each) in (str, int))
    for value in sorted(map(str, values), key=len, reverse=True):
        if (
            len(value) > 1
            and value in message
            and (value in _ERROR_STATUSES or not value.isdigit())
        ):
            message = re.sub(rf"(?<!\w){re.escape(value)}(?!\w)", "#", message)

    def mask(data: re.Match[str]) -> str:
        may_be_status = not status and data[0].strip("()[]<>'\".,:;") in _ERROR_STATUSES
        return data[0] if may_be_status else "#"

    return Wording(f"{job.name} {kind} {status}", _tokens(_DATA.sub(mask, message)))


def has_cause(job: JobInfo, key: str) -> bool:
    """`key` is one that `causes` has given."""
    wording, stretch = wording_of(job), _KEY.fullmatch(key)
    return key == (wording.key_around(int(stretch[1]), int(stretch[2])) if stretch else wording.key)


def causes(wordings: Iterable[Wording]) -> dict[str, list[Wording]]:
    """Group different wordings. Each key matches those of its group, and none of the others."""
    by_source = defaultdict(list)
    for wording in wordings:
        by_source[wording.source].append(wording)
    found: dict[str, list[Wording]] = {}
    for own in by_source.values():
        taken: set[Wording] = set()
        for key, alike in sorted(_varying(own), key=lambda each: (-len(each[1]), each[0])):
            if taken.isdisjoint(alike):
                found[key] = alike
                taken.update(alike)
        found |= {wording.key: [wording] for wording in own if wording not in taken}
    return found


def _varying(wordings: Sequence[Wording]) -> Iterator[tuple[str, list[Wording]]]:
    """Each set of wordings that differ in one stretch of data, with its key. Sets can overlap."""
    starts, before = [wordings], 0
    while starts := [same for same in starts if len(same) >= _ENOUGH_NAMES]:
        longer: dict[tuple[str, ...], list[Wording]] = defaultdict(list)
        for same in starts:
            yield from _varying_after(same, before)
            for wording in same:
                if len(wording.tokens) > before + 1:
                    longer[wording.tokens[: before + 1]].append(wording)
        starts, before = list(longer.values()), before + 1


def _varying_after(wordings: Sequence[Wording], before: int) -> Iterator[tuple[str, list[Wording]]]:
    """Likewise, for wordings that all begin with so many of the same tokens."""
    if len({wording.tokens[before : before + 1] for wording in wordings}) < 3:
        return
    by_ending = defaultdict(list)
    for wording in wordings:
        for end in range(before + 1, min(before + _LONGEST_STRETCH, len(wording.tokens)) + 1):
            by_ending[wording.tokens[end:]].append(wording)
    for ending, same in by_ending.items():
        if len(same) < _ENOUGH_NAMES:
            continue
        alike = [wording for wording in same if wording.around(before, len(ending))]
        stretches = [each.tokens[before : len(each.tokens) - len(ending)] for each in alike]
        fixed_words = _count_words(same[0].tokens[:before] + ending)
        if _is_data(stretches, fixed_words) and (key := alike[0].key_around(before, len(ending))):
            yield key, alike


def _is_data(stretches: Collection[Sequence[str]], fixed_words: int) -> bool:
    """Whether these are many short values, and not the ends of different sentences."""
    firsts, lasts = ([each[edge] for each in stretches] for edge in (0, -1))
    are_names = not any(first[0].islower() for first in firsts)
    if len(stretches) < (_ENOUGH_NAMES if are_names else _ENOUGH_WORDS):
        return False
    short = sum(len(each) <= max(fixed_words, 1) for each in stretches)
    commonest = max(Counter(edge).most_common(1)[0][1] for edge in (firsts, lasts))
    are_statuses = _ERROR_STATUSES.issuperset(firsts)
    return 2 * short > len(stretches) and 3 * commonest <= len(stretches) and not are_statuses


def _tokens(message: str) -> tuple[str, ...]:
    tokens: list[str] = []
    for token in _TOKEN.findall(message):
        if tokens and token[0].isupper() and tokens[-1][0].isupper():
            tokens[-1] += f" {token}"
        elif not (tokens and token == tokens[-1] == "#"):
            tokens.append(token)
    return tuple(tokens)


def _count_words(tokens: Iterable[str]) -> int:
    return sum(token[0].isalpha() for token in tokens)


def _digest(value: object) -> str:
    return blake2b(repr(value).encode(), digest_size=6).hexdigest()
