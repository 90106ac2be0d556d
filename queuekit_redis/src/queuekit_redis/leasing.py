"""What a worker does besides settling: it surveys the queues, and takes and keeps leases."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import chain, repeat

from msgspec.json import encode

from queuekit.contracts import (
    BATCH_BYTES,
    BATCH_JOBS,
    COMMAND,
    Reservation,
    Reserved,
    Survey,
    grouping,
)
from queuekit_redis import encoding
from queuekit_redis.encoding import decoded, micros
from queuekit_redis.keys import SHARED
from queuekit_redis.store import Store, with_side_queues
from queuekit_redis.unlisting import Unlister
from queuekit_redis.writing import ids_by_token

_FOR_EVER = 1e9


def reserve(
    store: Store, queue: str, limit: int, token: str, seconds: float, margin: float
) -> Reservation:
    lengths = micros(seconds), micros(margin)
    wait, *found = store.run("reserve", queue, limit, BATCH_BYTES, token, *lengths)
    if not found:
        return Reservation([], encoding.optional_seconds(wait))
    ids, records, marks, attempts, now, shared_times, other_times, counted = found
    jobs = list(map(partial(encoding.reserved, queue, token), ids, records))
    for job, raw_mark, raw_attempts in zip(jobs, marks, attempts or repeat(None), strict=False):
        if raw_mark:
            mark = encoding.decode_mark(raw_mark)
            job.key, job.group, job.cancelled = mark.key, mark.group, mark.cancelled
            job.attempts = mark.attempts(raw_attempts)
    if counted_until := {name.decode(): time / 1e6 for name, time in counted}:
        for job in jobs:
            job.counted_until = counted_until.get(grouping.group_name(job.group), 0)
    waited: list[float] = []
    for time, count in shared_times:
        waited += [(now - float(time)) / 1e6] * count
    waited += [(now - float(time)) / 1e6 for time in other_times.split()]
    return Reservation(jobs, encoding.optional_seconds(wait), waited, now / 1e6)


def renew(store: Store, jobs: Sequence[Reserved], seconds: float) -> set[str]:
    by_queue = defaultdict(list)
    for job in jobs:
        by_queue[job.queue].append(job)
    calls = [
        ("renew", queue, (micros(seconds), encode(ids_by_token(own))))
        for queue, own in by_queue.items()
    ]
    return decoded(chain(*store.run_all(calls)))


def reclaim(store: Store, queue: str, prefix: str, *, crashed: bool) -> int:
    total, count = 0, BATCH_JOBS
    while count >= BATCH_JOBS:
        count = store.run("reclaim", queue, prefix, int(crashed))
        total += count
    return total


def pause(store: Store, queue: str, seconds: float | None) -> None:
    store.run_listed([("pause", queue, [micros(_FOR_EVER if seconds is None else seconds)])])


def survey(store: Store, unlister: Unlister) -> Survey:
    replies, (commands,) = store.on_main_queues("survey", (), ("read_records", SHARED, [COMMAND]))
    found = Survey({}, set(), {key.decode(): value for key, value, _ in commands}, {})
    for queue, (paused, wait, cancelled, *_) in with_side_queues(replies).items():
        if paused:
            found.paused.add(queue)
        elif wait >= 0:
            found.waits[queue] = wait / 1e6
        for n in range(0, len(cancelled), 2):
            found.cancelled[cancelled[n].decode()] = cancelled[n + 1] == b"1"
    unused = {q: both[0][3] for q, both in replies.items() if all(_is_unused(*r) for r in both)}
    unlister.note(unused)
    return found


def _is_unused(paused: int, wait: int, cancelled: list[bytes], unlistings: int = -1) -> bool:
    return unlistings >= 0 and not paused
