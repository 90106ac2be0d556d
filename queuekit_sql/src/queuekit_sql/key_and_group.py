"""A job's key and group, as its row holds them."""

from functools import lru_cache
from hashlib import blake2b

from queuekit.contracts import Envelope, grouping, uniqueness

UNTIL_STARTED, UNTIL_FINISHED = 1, 2
"""The values of `holds` for a job that holds its key."""


def join(key: str, group: str) -> str:
    return f"{key}|{group}"


def split(key_and_group: str | None) -> tuple[str, str]:
    key, _, group = (key_and_group or "").partition("|")
    return key, group


def hold_of(job: Envelope) -> int:
    if job.failed or job.key[:1] in ("", uniqueness.FREED):
        return 0
    return UNTIL_FINISHED if job.key[0] == uniqueness.FINISHED else UNTIL_STARTED


@lru_cache(maxsize=16384)
def hash_of(group: str) -> int:
    """A positive 63-bit number for a group, whatever its limits, and 0 for none."""
    digest = blake2b(grouping.group_name(group).encode(), digest_size=8).digest()
    return int.from_bytes(digest) >> 1 | 1 if group else 0
