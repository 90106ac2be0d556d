from types import SimpleNamespace

import pytest

from queuekit import ConnectionFailed
from queuekit.dashboard import cache
from tests.support import wait_until


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=1000.0, readings=0)
    monkeypatch.setattr(cache, "time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


def reading(clock, cost):
    def read():
        clock.now += cost
        clock.readings += 1
        return clock.readings

    return read


def test_a_reading_lasts_longer_the_more_it_costs_each_time(clock):
    shared, read = cache.Cache(), reading(clock, 0.3)
    assert [shared.get("counts", read), shared.get("counts", read)] == [1, 1]
    clock.now += 2
    assert shared.get("counts", read) == 2
    clock.now += 8
    assert shared.get("counts", read) == 2 == clock.readings

    clock.now += 2
    assert shared.get("counts", read) in (2, 3)
    wait_until(lambda: shared.get("counts", read) == 3)
    clock.now += 3600
    assert shared.get("counts", read) == 4
    shared.clear()
    assert shared.get("counts", read) == 5


def test_an_error_is_shared_only_for_a_moment(clock):
    def down():
        clock.now += 5
        raise ConnectionFailed("down")

    shared = cache.Cache()
    for read in (down, reading(clock, 0)):
        with pytest.raises(ConnectionFailed):
            shared.get("counts", read)
    clock.now += 2
    assert shared.get("counts", reading(clock, 0)) == 1
