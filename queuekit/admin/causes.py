"""Tells which failures have the same cause: their errors differ only in the data they quote."""

import re
from hashlib import blake2b

from queuekit.dispatch.info import JobInfo

_STATUS = re.compile(
    r"(?i:\b(?:http(?:/[\d.]+)?|status|code|error|errno|returned|responded with|response)"
    r"(?:[ _](?:code|error))?\W{1,3}([1-5]\d\d)\b(?![.,]\d))"
    r"|\b([1-5]\d\d) (?:Client Error|Server Error|[A-Z][a-z]+)"
)
"""An HTTP status is the one number in an error that names its cause."""
_DATA = re.compile(r"""(?<!\w)(?:'[^']*\d[^']*'|"[^"]*\d[^"]*")|[\w.+-]+@[\w.-]+|\S*\d\S*""")
_WORD = re.compile(r"[^\W\d_]+(?:['\u2019-][^\W\d_]+)*")
_GAPS = re.compile(r"""["']?#(?:[ "'.]*#)*["']?""")


def cause_of(job: JobInfo) -> str:
    """A short key that is equal for such failures of one job."""
    kind, _, message = job.error.partition(": ")
    if " " in kind:  # It is not the name of an exception.
        kind, message = "", job.error
    status = next((found[1] or found[2] for found in _STATUS.finditer(job.error)), "")
    if not status and re.search("(?i)http|status", kind):
        status = "".join(re.findall(r"^[1-5]\d\d\b", message))
    quoted = [each for each in (job.arguments or {}).values() if isinstance(each, str)]
    for value in sorted(quoted, key=len, reverse=True):
        if len(value) > 1 and value in message:
            message = re.sub(rf"(?<!\w){re.escape(value)}(?!\w)", "#", message)
    pattern = _GAPS.sub("#", _without_names(_DATA.sub("#", message)))
    return blake2b(f"{job.name} {kind} {status} {pattern}".encode(), digest_size=6).hexdigest()


def _without_names(message: str) -> str:
    """Capitalised words are taken for names, apart from one that only starts the sentence."""

    def replace(word: re.Match[str]) -> str:
        starts_sentence = word.start() == 0 and not message[word.end() :][1:2].isupper()
        return "#" if word[0][0].isupper() and not starts_sentence else word[0]

    return _WORD.sub(replace, message)
