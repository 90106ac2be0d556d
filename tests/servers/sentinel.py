from collections.abc import Sequence
from typing import Any

from .group import RedisGroup
from .ports import HOST
from .redis import Redis
from .server import START_TIMEOUT
from .waiting import wait_until


class _Sentinel(Redis):
    def _command(self) -> Sequence[object]:
        return [*super()._command(), "--sentinel"]


class RedisSentinel(RedisGroup):
    """A primary, a replica and three sentinels, which give a primary up after `down_after`."""

    master_name = "queues"

    def __init__(self, *, down_after: float = 3, **settings: Any) -> None:
        super().__init__(**settings)
        self.sentinels: list[Redis] = []
        self._down_after = down_after

    @property
    def url(self) -> str:
        return self.primary.url

    @property
    def env(self) -> dict[str, str]:
        return {
            "QUEUE_CONNECTION": "redis",
            "REDIS_SENTINELS": ",".join(sentinel.address for sentinel in self.sentinels),
            "REDIS_SENTINEL_MASTER": self.master_name,
        }

    @property
    def primary(self) -> Redis:
        port = self._primary_ports()[0]
        return next(node for node in self.nodes if node.port == port)

    @property
    def replica(self) -> Redis:
        primary = self.primary
        return next(node for node in self.nodes if node is not primary)

    def start(self) -> None:
        for member in self._members():
            member.start()
        if not self.nodes:
            self._form()
        self._wait_for_replicas()

    def fail_over(self, *, kill: bool = False) -> Redis:
        """Promotes the replica, on a sentinel's order or by killing the primary. Gives it.

        Without `kill`, the old primary takes writes for some seconds more, and then loses them.
        """
        wait_until(self._can_fail_over, START_TIMEOUT, "the sentinels to find the replica")
        heir = self.replica
        if kill:
            self.primary.kill()
        else:
            self._watching()[0].execute("SENTINEL", "FAILOVER", self.master_name)
        wait_until(lambda: set(self._primary_ports()) == {heir.port}, START_TIMEOUT, "a promotion")
        return heir

    def _members(self) -> Sequence[Redis]:
        # Sentinels stop first, so that stopping the whole store sets off no failover.
        return [*self.sentinels, *self.nodes]

    def _watching(self) -> list[Redis]:
        return [sentinel for sentinel in self.sentinels if sentinel.running]

    def _primary_ports(self) -> list[int]:
        question = ("SENTINEL", "GET-MASTER-ADDR-BY-NAME", self.master_name)
        return [int(sentinel.execute(*question)[1]) for sentinel in self._watching()]

    def _can_fail_over(self) -> bool:
        def ready(sentinel: Redis) -> bool:
            peers = sentinel.execute("SENTINEL", "SENTINELS", self.master_name)
            rows = sentinel.execute("SENTINEL", "REPLICAS", self.master_name)
            replicas = [dict(zip(row[::2], row[1::2], strict=True)) for row in rows]
            states = [(replica["flags"], replica["master-link-status"]) for replica in replicas]
            return len(peers) == 2 and ("slave", "ok") in states

        return all(map(ready, self._watching()))

    def _form(self) -> None:
        primary = self._add_node({})
        self._add_node({"replicaof": f"{HOST} {primary.port}"})
        # A sentinel that starts before the replica is in sync learns of it ten seconds later.
        self._wait_for_replicas()
        options = {
            f"sentinel monitor {self.master_name}": f"{HOST} {primary.port} 2",
            f"sentinel down-after-milliseconds {self.master_name}": int(self._down_after * 1000),
            f"sentinel failover-timeout {self.master_name}": 5000,
        }
        for _ in range(3):
            sentinel = _Sentinel(build=primary.build, durable=True, options=options)
            self.sentinels.append(self._cleanup.enter_context(sentinel))
