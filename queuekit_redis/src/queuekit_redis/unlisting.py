"""Takes emptied queues off the list, so that a survey or a search by id no longer visits them.

The list and a queue may be on different shards, so it takes three steps, and any of them may be the
last that this process makes:

1. The name moves from `queues` to `leaving`, where it still counts as listed.
2. If the queue is still unused, it is marked as unlisted. A write to it must then list it again.
3. The name is taken out of `leaving`. It goes back to `queues`, or to `dormant` if the queue has
   history or results.
"""

import secrets
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import chain
from time import monotonic

from queuekit.contracts.batching import chunks
from queuekit.errors import QueueError
from queuekit_redis import dormant
from queuekit_redis.keys import SHARED
from queuekit_redis.store import Store

MOST_UNUSED = 20
"""So many unused queues cost too little to be worth the round trips of listing them again."""
_FIRST_PATIENCE, _LONGEST_PATIENCE = 2.0, 600.0
_MOST_AT_ONCE = 5000


class Unlister:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._unused_since: dict[str, float] = {}

    def note(self, unused: Mapping[str, int]) -> None:
        """Take the queues that have been unused for long enough off the list.

        `unused` is from a survey, and says for each queue how often it was taken off before.
        """
        now, before = monotonic(), self._unused_since
        if len(unused) <= MOST_UNUSED:
            self._unused_since = {}
            return
        self._unused_since = since = {queue: before.get(queue, now) for queue in unused}
        due = [queue for queue, count in unused.items() if now - since[queue] >= _patience(count)]
        with suppress(QueueError):  # The survey has its answer, and the next one tries again.
            for some in chunks(due[:_MOST_AT_ONCE]):
                unlist(self._store, some)


def _patience(unlistings: int) -> float:
    """A queue that keeps coming back must stay unused for longer each time."""
    return min(_FIRST_PATIENCE * 4.0 ** min(unlistings, 10), _LONGEST_PATIENCE)


def unlist(store: Store, queues: Sequence[str]) -> None:
    token = secrets.token_hex(8)
    store.run("leave_list", SHARED, "begin", token, *chain(*((queue, "") for queue in queues)))
    replies = store.on_queues("mark_unlisted", queues)
    endings = ((q, dormant.summary(reply) if reply else "listed") for q, reply in replies.items())
    store.run("leave_list", SHARED, "end", token, *chain(*endings))
