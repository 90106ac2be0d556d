"""Memory that a supervisor shares with one runner, with a slot for each job that it has sent.

The runner marks starts and successes here, and leaves small return values. That wakes nobody, and
survives its death.
"""

import mmap
import os
import struct
from itertools import compress
from zlib import crc32

FREE, SENT, RUNNING, DONE, SKIPPED, RETURNED, REPORTED = range(7)
"""A slot's state. The supervisor writes the first two, and the runner the others."""

MOST_PREFETCHED = 2000
LARGEST_VALUE = 251
_CELL = struct.Struct(f"I{LARGEST_VALUE + 1}p")
"""A return value's checksum, and the value after its length."""


class Board:
    def __init__(self, descriptor: int, concurrency: int) -> None:
        self.size = size = MOST_PREFETCHED + concurrency
        os.ftruncate(descriptor, (19 + _CELL.size) * size + 9)
        memory = memoryview(mmap.mmap(descriptor, 0))
        self.lease_end, memory = memory[:8].cast("d"), memory[8:]
        """A single number: the time at which the leases end unless the supervisor renews them."""
        self.since = memory[: 8 * size].cast("d")
        """When the job was sent or, once it runs, when it started."""
        self.took = memory[8 * size : 16 * size].cast("d")
        self.states = memory[16 * size : 17 * size]
        self.revoked = memory[17 * size : 18 * size]
        """Set by the supervisor: skip this job, unless it has started."""
        self.in_group_slot = memory[18 * size : 19 * size]
        """Set by the supervisor: the job counts against its group's `concurrency`."""
        self._values = memory[19 * size : -1]
        self.idle_sent = memory[-1:]
        """A single flag, set while an `Idle` message is on its way, so that no second one is sent.
        """

    def write_value(self, slot: int, id: str, value: bytes) -> None:
        _CELL.pack_into(self._values, slot * _CELL.size, crc32(id.encode() + value), value)

    def read_value(self, slot: int, id: str) -> bytes | None:
        """None until all of it can be seen. Some processors show another's writes out of order."""
        checksum, value = _CELL.unpack_from(self._values, slot * _CELL.size)
        return value if checksum == crc32(id.encode() + value) else None

    def running(self) -> int:
        return self.states.tobytes().count(RUNNING)

    def fills_group_slots(self) -> bool:
        """Whether a job that counts against its group's `concurrency` is running or about to."""
        flags = self.in_group_slot.tobytes()
        return 1 in flags and not {SENT, RUNNING}.isdisjoint(compress(self.states, flags))
