"""A job's unique key and its group, as its row holds them."""

from functools import lru_cache
from hashlib import blake2b

from queuekit.contracts import Envelope, grouping, uniqueness
from queuekit_sql.states import FAILED

UNTIL_STARTED, UNTIL_FINISHED = 1, 2
"""The values of `holds` for a job that holds its key."""


def join(key: str, group: str) -> str:
    return f"{key}|{group}"


def split(key_and_group: str | None) -> tuple[str, str]:
    key, _, group = (key_and_group or "").partition("|")
    return key, group


def hold_of(key: str) -> int:
    """The value of `holds` for a job that takes this key."""
    return UNTIL_FINISHED if key[0] == uniqueness.FINISHED else UNTIL_STARTED


def has_started_debounced(
    key: str, state: int, holds: int, takes_key: int | None, cancelled: int | None
) -> bool:
    """Whether these are the values of a debounced job that a reserve has taken its key from."""
    is_live = state != FAILED and not cancelled
    return key[:1] == uniqueness.DEBOUNCED and is_live and not (holds or takes_key)


def wants_key(job: Envelope) -> bool:
    """Whether the job takes a key, either at its push or when its wait ends."""
    has_key = uniqueness.takes_key(job.key)
    return has_key and not job.cancelled and (job.wait is not None or not job.failed)


@lru_cache(maxsize=16384)
def hash_of(group: str) -> int:
    """A positive 63-bit number for a group, whatever its limits, and 0 for none."""
    digest = blake2b(grouping.group_name(group).encode(), digest_size=8).digest()
    return int.from_bytes(digest) >> 1 | 1 if group else 0
