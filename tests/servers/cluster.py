from typing import Any

from .group import RedisGroup
from .ports import HOST
from .redis import Redis
from .server import START_TIMEOUT
from .waiting import wait_until

SLOTS = 16384


class RedisCluster(RedisGroup):
    """Three shards, each with `replicas` replicas. A dead primary is noticed in `node_timeout`."""

    def __init__(self, *, replicas: int = 0, node_timeout: float = 3, **settings: Any) -> None:
        super().__init__(**settings)
        self._replicas, self._node_timeout = replicas, node_timeout

    @property
    def url(self) -> str:
        return self.nodes[0].url

    @property
    def env(self) -> dict[str, str]:
        seeds = ",".join(node.address for node in self.nodes)
        return {"QUEUE_CONNECTION": "redis", "REDIS_CLUSTER": "true", "REDIS_CLUSTER_SEEDS": seeds}

    @property
    def primaries(self) -> list[Redis]:
        return [node for node in self._running() if node.execute("ROLE")[0] == "master"]

    def start(self) -> None:
        for node in self.nodes:
            node.start()
        if not self.nodes:
            self._form()
        self.wait_until_settled()
        self._wait_for_replicas()

    def wait_until_settled(self) -> None:
        """Waits until the running nodes agree that running nodes serve every slot."""

        def settled() -> bool:
            running = self._running()
            views = [_owners(node) for node in running]
            return (
                all(view == views[0] for view in views)
                and set(views[0].values()) <= {node.port for node in running}
                and all("cluster_state:ok" in node.execute("CLUSTER", "INFO") for node in running)
            )

        wait_until(settled, START_TIMEOUT, "the cluster to settle")

    def slot_of(self, key: str) -> int:
        return self._running()[0].execute("CLUSTER", "KEYSLOT", key)

    def owner_of(self, slot: int) -> Redis:
        port = next(port for slots, port in _owners(self._running()[0]).items() if slot in slots)
        return next(node for node in self.nodes if node.port == port)

    def move_slot(self, slot: int, to: Redis | None = None) -> Redis:
        """Moves a slot and its keys to another shard, as resharding does. Gives the new owner."""
        source = self.owner_of(slot)
        target = to or next(node for node in self.primaries if node is not source)
        target.execute("CLUSTER", "SETSLOT", slot, "IMPORTING", _id(source))
        source.execute("CLUSTER", "SETSLOT", slot, "MIGRATING", _id(target))
        with source.client() as client:  # Keys need not be text.
            while keys := client.execute_command("CLUSTER", "GETKEYSINSLOT", slot, 100):
                client.migrate(HOST, target.port, keys, 0, 30_000)
        for node in dict.fromkeys([target, source, *self.primaries]):
            node.execute("CLUSTER", "SETSLOT", slot, "NODE", _id(target))
        self.wait_until_settled()
        return target

    def fail_over(self, primary: Redis, *, kill: bool = False) -> Redis:
        """Promotes a replica of `primary`, in good order or by killing it. Gives the new one."""
        self._wait_for_replicas()
        follows = ["slave", HOST, primary.port]
        heirs = [node for node in self._running() if node.execute("ROLE")[:3] == follows]
        assert heirs, "that node has no replica: use RedisCluster(replicas=1)"
        if kill:
            primary.kill()
        else:
            heirs[0].execute("CLUSTER", "FAILOVER")
        promoted = wait_until(
            lambda: [node for node in self.primaries if node in heirs], START_TIMEOUT, "a promotion"
        )
        self.wait_until_settled()
        return promoted[0]

    def _form(self) -> None:
        options = {
            "cluster-enabled": "yes",
            "cluster-node-timeout": int(self._node_timeout * 1000),
            # A replica that has never received a byte is left out of CLUSTER SLOTS.
            "repl-ping-replica-period": 1,
        }
        nodes = [self._add_node(options) for _ in range(3 * (1 + self._replicas))]
        for index, node in enumerate(nodes):
            node.execute("CLUSTER", "SET-CONFIG-EPOCH", index + 1)
        for shard, node in enumerate(nodes[:3]):
            node.execute(
                "CLUSTER", "ADDSLOTS", *range(SLOTS * shard // 3, SLOTS * (shard + 1) // 3)
            )
        for index, node in enumerate(nodes):
            for other in nodes[:index]:
                node.execute("CLUSTER", "MEET", HOST, other.port)
        self.wait_until_settled()
        for index, node in enumerate(nodes[3:]):
            node.execute("CLUSTER", "REPLICATE", _id(nodes[index % 3]))

        def replicas_known(node: Redis) -> bool:
            return node.execute("CLUSTER", "NODES").count("slave") == len(nodes) - 3

        wait_until(lambda: all(map(replicas_known, nodes)), START_TIMEOUT, "replicas to be known")


def _id(node: Redis) -> str:
    return node.execute("CLUSTER", "MYID")


def _owners(node: Redis) -> dict[range, int]:
    """The port that serves each range of slots, as this node sees it."""
    rows = node.execute("CLUSTER", "SLOTS")
    return {range(first, last + 1): primary[1] for first, last, primary, *_ in rows}
