"""Sentinel, Cluster and replicas."""

import os
import signal
from contextlib import suppress

import pytest

from queuekit.errors import OutcomeUnknown
from queuekit.testing.conformance.steps import ids, job, take
from tests.deployed.traffic import Traffic
from tests.servers import Redis, RedisCluster, RedisSentinel
from tests.servers.ports import HOST
from tests.support import wait_until

CONFIRMED = {"REDIS_WAIT_REPLICAS": "1", "REDIS_TIMEOUT": "2"}


def test_no_confirmed_job_is_lost_when_sentinel_demotes_a_primary_or_loses_one(make_app):
    with RedisSentinel() as sentinel:
        traffic = Traffic(make_app(sentinel.env | CONFIRMED))
        for kill in True, False:
            old = sentinel.primary
            new = sentinel.fail_over(kill=kill)
            old.start()
            old.execute("REPLICAOF", HOST, new.port)  # as a sentinel would, some seconds later
            traffic.wait_until_flowing()
        traffic.finish()


def test_a_primary_that_has_not_heard_of_its_demotion_is_left(connect):
    with RedisSentinel() as sentinel:
        backend, old = connect(sentinel.env), sentinel.primary
        backend.push([job("a")])
        old.execute("ACL", "SETUSER", "default", "-slaveof", "-replicaof", "-client|kill")
        new = connect(sentinel.fail_over().env)

        def reaches_the_new_primary():
            backend.push([job("b")])
            return new.find(["b"])

        wait_until(reaches_the_new_primary)
        assert old.execute("ROLE")[0] == "master"

        for each in sentinel.sentinels:
            each.kill()
        backend._transport.topology._ask_again_at = 0
        backend.push([job("c")])
        assert new.find(["c"])


def test_a_cluster_serves_every_shard_through_resharding_and_failover(make_app):
    with RedisCluster(replicas=1) as cluster:
        slots = {queue: cluster.slot_of(queue) for queue in ("a", "b", "c")}
        assert len({cluster.owner_of(slot) for slot in slots.values()}) == 3
        app = make_app(cluster.env | CONFIRMED)
        traffic = Traffic(app, list(slots))
        for queue, slot in slots.items():
            assert cluster.owner_of(slot).execute("EXISTS", f"queuekit:{{{queue}}}:meta")

        waiting = app.send("quick", {"queue": "a", "delay": 3600})
        for slot in slots["a"], cluster.slot_of("@"):
            cluster.move_slot(slot)
            traffic.wait_until_flowing()
        for kill in False, True:
            old = cluster.owner_of(slots["a"])
            cluster.fail_over(old, kill=kill)
            old.start()
            traffic.wait_until_flowing()
        assert app.backend.remove("a", "delayed", [waiting]) == {waiting}
        traffic.finish()


@pytest.mark.stores("redis", "redis62", "redis8", "valkey")
def test_a_resend_is_not_confirmed_until_a_replica_has_the_jobs(store_name, connect):
    build = None if store_name == "redis" else store_name
    with (
        Redis(build=build, options={"repl-diskless-sync-delay": 0}) as primary,
        Redis(build=build, options={"replicaof": f"{HOST} {primary.port}"}) as replica,
    ):

        def confirmed(id):
            with suppress(OutcomeUnknown):
                connect(primary.env | CONFIRMED).push([job(id)])
                return True

        wait_until(lambda: confirmed("a"))
        os.kill(replica.pid, signal.SIGSTOP)
        assert not confirmed("b")
        assert not confirmed("b")  # stored already, so this push writes no job
        os.kill(replica.pid, signal.SIGCONT)
        wait_until(lambda: confirmed("b"))
        primary.kill()
        replica.execute("REPLICAOF", "NO", "ONE")
        assert ids(take(connect(replica.env))) == ["a", "b"]
