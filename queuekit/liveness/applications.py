"""The applications that share a store, and which queues belong to each.

Workers record their application's jobs and queues. The record outlasts them, so that an
application's jobs are left alone also while none of its workers runs.
"""

from collections.abc import Collection, Iterable
from contextlib import suppress

import msgspec
from msgspec import Struct

from queuekit.contracts import COMMAND, Records, Write
from queuekit.contracts.spec import JobSpec
from queuekit.ids import derived_id

APPLICATION = "application"
"""The kind of those records, and the key of the command that tells workers of a new one."""
_BUILT_IN = "celery.", "queuekit."
"""Every Celery application has the jobs whose names start so, and they tell none apart."""
RENEW_EVERY = 86400.0
_KEPT_FOR, _ANNOUNCED_FOR = 30 * 86400.0, 60.0


class Application(Struct, frozen=True):
    jobs: frozenset[str]
    queues: frozenset[str]
    """Those that its jobs declare. A dispatch can name others."""

    @classmethod
    def of(cls, specs: Collection[JobSpec]) -> "Application":
        targets = [spec.target for spec in specs]
        names = (each.name for each in targets if not each.name.startswith(_BUILT_IN))
        return cls(frozenset(names), frozenset(t.queue for t in targets))

    def is_release_of(self, other: "Application") -> bool:
        """A deploy changes some of an application's jobs, and two applications share few."""
        return 2 * len(self.jobs & other.jobs) >= min(len(self.jobs), len(other.jobs))


def foreign_queues(own: Application, known: Iterable[Application]) -> set[str]:
    """The queues that other applications declare, and no release of this one does."""
    ours, theirs = set(own.queues), set[str]()
    for each in known:
        (ours if each.is_release_of(own) else theirs).update(each.queues)
    return theirs - ours


def register(store: Records, own: Application) -> list[Application]:
    """Record this application, and return all that are recorded.

    The write comes first, so that of two workers that start together at least one sees the other.
    """
    key = derived_id(sorted(own.jobs), sorted(own.queues))
    writes = [Write(APPLICATION, key, msgspec.json.encode(own), _KEPT_FOR)]
    if key not in store.read_records(APPLICATION, [key]):
        writes.append(Write(COMMAND, APPLICATION, key.encode(), _ANNOUNCED_FOR))
    store.write_records(writes)
    known = []
    for record in store.read_records(APPLICATION).values():
        with suppress(msgspec.DecodeError):
            known.append(msgspec.json.decode(record.value, type=Application))
    return known
