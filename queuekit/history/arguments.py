"""What the history keeps of arguments, which can be personal data.

By default those are numbers, booleans, UUIDs, and whatever is named like an id. Each of the others
leaves its name and a mark, so that a search for it can say that it was not kept.
"""

import re
from collections.abc import Sequence
from typing import Any

import msgspec

from queuekit.jobs.payloads import NOTES_KEY
from queuekit.jobs.secrets import HIDDEN, Hider, may_hold_url_secret

NOT_KEPT = "[not kept]"
CUT = "[cut]"
"""Ends a text that was too long, and is the last member of a list or object that was."""
UNKNOWN = b"null"
"""Stands for arguments that could not be read, or for which there was no room."""

LONGEST_TEXT = 200
_MOST_MEMBERS = 100
"""Of one argument, at all its depths together. It is also the most arguments that a job keeps."""
_NUMBERS = {int, float, bool, type(None)}
_UUID = re.compile(r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")
_DIGITS = b"0123456789"
_ONLY_NUMBERS = re.compile(rb'\{(?:"[A-Za-z_]+":(?:-?\.?|true|false|null)[,}]){0,100}\}?')
"""A payload with only numbers and booleans, once its digits have been taken out."""

_decoder = msgspec.json.Decoder(dict[str, Any])
_encode_lines = msgspec.json.Encoder().encode_lines

Row = dict[str, Any]


def kept_arguments(payloads: list[bytes], marked: Sequence[str], *, full: bool) -> list[bytes]:
    """One line of JSON for each payload. `marked` are the names that the job marks as secret."""
    text, hider = b"\n".join(payloads), Hider(marked)
    if not marked and _are_harmless_numbers(text, payloads, hider):
        return payloads
    try:
        rows = _decoder.decode_lines(text)
    except (ValueError, msgspec.DecodeError, RecursionError):
        rows = []
    if len(rows) != len(payloads) or len(names := set().union(*rows)) > _MOST_MEMBERS:
        return [_kept_alone(payload, hider, full) for payload in payloads]
    for name in names:
        _reduce(rows, name, hider, full)
    return _encode_lines(rows).splitlines()


def _are_harmless_numbers(text: bytes, payloads: list[bytes], hider: Hider) -> bool:
    """Whether they all have one shape that is kept as it is, which spares decoding them."""
    shape = payloads[0].translate(None, _DIGITS)
    return (
        bool(_ONLY_NUMBERS.fullmatch(shape))
        and text.translate(None, _DIGITS) + b"\n" == (shape + b"\n") * len(payloads)
        and len(text) <= 2000 * len(payloads)
        and not any(map(hider.is_secret, payloads[0].decode().split('"')[1::2]))
    )


def _kept_alone(payload: bytes, hider: Hider, full: bool) -> bytes:
    try:
        row = _decoder.decode(payload)
    except (ValueError, msgspec.DecodeError, RecursionError):
        return UNKNOWN
    names = list(row)[:_MOST_MEMBERS]
    kept = {name: row[name] for name in names} | ({CUT: CUT} if len(row) > len(names) else {})
    for name in names:
        _reduce([kept], name, hider, full)
    return msgspec.json.encode(kept)


def _reduce(rows: list[Row], name: str, hider: Hider, full: bool) -> None:
    """Replace one argument in every row that has it with what is kept of it."""
    rows = [row for row in rows if name in row]
    if name == NOTES_KEY or len(name) > LONGEST_TEXT:
        for row in rows:
            del row[name]
        return
    values = [row[name] for row in rows]
    types = set(map(type, values))
    if hider.is_secret(name):
        values = [None if value is None else HIDDEN for value in values]
    elif types <= _NUMBERS:
        return
    elif full or name == "id" or name.endswith(("_id", "_ids")):
        short = types == {str} and max(map(len, values)) <= LONGEST_TEXT
        if short and not may_hold_url_secret("".join(values)):
            return
        # Secrets go first, because one that is cut in the middle might not be recognised.
        values = [_cut(hider.hide(value), [_MOST_MEMBERS]) for value in values]
    elif types == {str} and 36 not in map(len, values):  # None of them can be a UUID.
        values = [NOT_KEPT] * len(values)
    else:
        values = [value if _is_impersonal(value) else NOT_KEPT for value in values]
    for row, value in zip(rows, values, strict=True):
        row[name] = value


def _is_impersonal(value: Any) -> bool:
    return bool(_UUID.fullmatch(value)) if type(value) is str else type(value) in _NUMBERS


def _cut(value: Any, room: list[int]) -> Any:
    """`room` holds the number of members that the argument may still have."""
    if isinstance(value, str):
        return value if len(value) <= LONGEST_TEXT else value[:LONGEST_TEXT] + CUT
    if not isinstance(value, dict | list):
        return value
    kept: list[tuple[Any, Any]] = []
    for key, member in value.items() if isinstance(value, dict) else enumerate(value):
        if room[0] <= 0:
            kept.append((CUT, CUT))
            break
        room[0] -= 1
        kept.append((_cut(key, room), _cut(member, room)))
    return dict(kept) if isinstance(value, dict) else [member for _, member in kept]
