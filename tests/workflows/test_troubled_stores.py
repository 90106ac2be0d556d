"""Workflows in a store that has no room, or a damaged record."""

import pytest

pytestmark = pytest.mark.stores("redis")


def test_a_full_redis_drains_its_chains_and_batches(own_store, make_app):
    app = make_app(own_store.env)
    app.project.python(
        """
        from jobs import quick
        from queuekit import batch, chain
        steps = (chain(quick.bind(1), quick.options(queue="new").bind(2)) for _ in range(20))
        batch(steps, then=quick.bind(3)).dispatch()
        """
    )
    own_store.server.execute("CONFIG", "SET", "maxmemory", "1")
    app.drain()
    assert sorted(record["n"] for record in app.records()) == [1] * 20 + [2] * 20 + [3]
    assert app.backend.counts() == {}


def test_a_damaged_tally_holds_up_only_its_own_batch(app):
    damaged = app.project.python(
        """
        from jobs import quick
        from queuekit import batch
        print(batch([quick.bind(1)], then=quick.bind(2)).dispatch().id)
        batch([quick.bind(3)], then=quick.bind(4)).dispatch()
        """
    ).stdout.strip()
    app.backend.write_record("batch", damaged, b"{broken", None)
    app.drain()
    assert sorted(record["n"] for record in app.records()) == [1, 3, 4]
    (kept,) = app.backend.browse("default", "failed", 0, 10)
    assert kept.attempts.error.startswith("Corrupt batch")
