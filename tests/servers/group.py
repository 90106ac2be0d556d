"""What stores made of several Redis processes share."""

from collections.abc import Sequence
from typing import Any

from .redis import Redis
from .server import START_TIMEOUT, Server
from .waiting import wait_until


class RedisGroup(Server):
    """Keyword arguments are those of `Redis`, for each node."""

    kind = "redis"
    port = 0

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        self.nodes: list[Redis] = []
        self._settings = settings

    def stop(self) -> None:
        for node in self._members():
            node.stop()

    def kill(self) -> None:
        for node in self._members():
            node.kill()

    def _members(self) -> Sequence[Redis]:
        return self.nodes

    def _add_node(self, options: dict[str, object]) -> Redis:
        options = {"repl-diskless-sync-delay": 0, **options, **self._settings.get("options", {})}
        node = self._cleanup.enter_context(Redis(**self._settings | {"options": options}))
        self.nodes.append(node)
        return node

    def _running(self) -> list[Redis]:
        return [node for node in self.nodes if node.running]

    def _wait_for_replicas(self) -> None:
        def in_sync(node: Redis) -> bool:
            role = node.execute("ROLE")
            return role[0] == "master" or role[3] == "connected"

        wait_until(lambda: all(map(in_sync, self._running())), START_TIMEOUT, "replicas to sync")
