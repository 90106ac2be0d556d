"""The map of the Redis keys. Times are microseconds on the server's clock, and no key has a TTL.

A queue's keys start with `<prefix>:{<queue>}:`, so that a cluster keeps them on one shard. Those of
its side queue start with `<prefix>:{<queue>}:side:`, and no other key's name starts with `side:`.
A *line* is the ready jobs of one priority, or of one priority and group.

    meta                hash        paused_until, and the counters of groups.lua. A main queue also
                                    has format (while it is listed), listing, unlistings,
                                    history_bytes and replicated.
    jobs                hash        id -> record: name, headers and payload, a line each
    marks               hash        id -> JSON, only for a job that is not plain: see `Mark`
    attempts            hash        id -> JSON, for a job that has attempts
    heads               hash        id -> the record without its payload, for a large job
    lines               sorted set  the priorities that have ready jobs without a group
    turns               sorted set  the lines `<priority>:<group>`, by priority and turn
    ready:<line>        sorted set  id -> when it became ready
    delayed             sorted set  id -> when it is due
    leases              sorted set  token -> when its lease ends
    lease:<token>       sorted set  id -> when it became ready, to give it its place back
    failed              sorted set  id -> when it failed

    groups              hash        name -> the slots, starts and errors of a group with limits
    resting             sorted set  name -> when time alone changes what that group may do
    holders             hash        a unique key's name -> the id of the job that holds it

    waits               hash        id -> MessagePack: see `StoredWait`
    waiting             sorted set  id -> when its wait began, if that has no deadline
    deadlines           sorted set  id -> the deadline from which it is ready
    failing             sorted set  id -> the deadline from which it is failed
    signals             hash        id -> a summary of its signals: see signals.lua
    first_signals       hash        id -> the value of its first signal
    signals:<id>        sorted set  the names of its other signals, by arrival
    signal_values:<id>  hash        name -> the value of such a signal

    cancelled           hash        id -> whether to terminate it, for a cancelled job under lease
    blockers            hash        a unique key's name -> its blocker: see `contracts.uniqueness`
    blocked:<name>      sorted set  the jobs that took that key since, which are also in `waiting`

Only a main queue has these:

    results             hash        id -> a kept value
    result_ends         sorted set  id -> when it expires
    history             sorted set  the index of the blocks: see history.lua
    history_summaries   hash        key -> a block's summary
    history_data        hash        key -> a block's data

What all queues share starts with `<prefix>:{@}:`.

    meta                hash        format and migrated_to (see format.lua), and dormant_version
    queues              set         the names of the listed main queues
    leaving             hash        such a name -> a token, while it is taken off: see unlisting.py
    dormant             hash        the name of a queue that was taken off -> JSON: see `Dormant`
    records:<kind>      hash        key -> when it was written, when it expires, and the value
    ends                sorted set  a kind and key -> when it expires, unless that is never

Producers of format 1 go on pushing with their own scripts. They use both kinds of `meta`, `queues`,
`jobs`, `marks`, `lines`, `turns`, `ready:`, `delayed`, `failed`, `groups`, `resting` and `holders`,
so what they read and write there must keep its name and its encoding.
"""

from queuekit.contracts.queues import is_side_queue, main_queue, side_queue

SHARED = "@"
"""Stands in for a queue's name in the keys that all queues share."""

FIRST_FORMAT = 1
"""What every `format` field holds, because producers of format 1 check it."""

_SIDE = "side:"


def base(prefix: str, queue: str) -> str:
    """What the names of a queue's keys start with."""
    return f"{prefix}:{{{main_queue(queue)}}}:{_SIDE if is_side_queue(queue) else ''}"


def queue_of(base: bytes) -> str:
    main, _, rest = base.decode().partition("{")[2].partition("}:")
    return side_queue(main) if rest == _SIDE else main
