"""Loopback ports that stay ours while their server is down."""

import random
import socket

HOST = "127.0.0.1"

# Below the kernel's ephemeral range, so no outgoing connection takes a stopped server's port.
_RANGE = range(12000, 22000)
_CLUSTER_BUS_OFFSET = 10000


class Port:
    """A free TCP port. Holding the UDP port of that number keeps other test processes off it."""

    def __init__(self) -> None:
        for number in random.SystemRandom().sample(_RANGE, 1000):
            claim = socket.socket(type=socket.SOCK_DGRAM)
            try:
                claim.bind((HOST, number))
                for needed in (number, number + _CLUSTER_BUS_OFFSET):
                    with socket.socket() as probe:
                        probe.bind((HOST, needed))
            except OSError:
                claim.close()
            else:
                self.number, self._claim = number, claim
                return
        raise OSError(f"no free port from {_RANGE.start} to {_RANGE.stop}")

    def release(self) -> None:
        self._claim.close()
