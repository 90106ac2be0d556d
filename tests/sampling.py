"""Shortens a run, by choosing among the stores that each test could run on."""

from collections import defaultdict
from zlib import crc32

import pytest

from tests.support.stores import DEFAULT

# These are about what differs between the stores, so only `--quick` samples them.
_ON_EVERY_STORE = (
    "chaos/",
    "migration/",
    "deployed/test_restarts.py",
    "deployed/test_redis_failover.py",
    "deployed/test_sql_servers.py",
)
# These keep every default store too, and one of the others, such as the cluster.
_ON_DEFAULT_STORES = ("backends/", "test_conformance.py")
# These install and run whole applications, and `--quick` leaves them out.
_SLOW = ("chaos/", "test_docs.py", "test_examples.py", "test_orders.py", "test_packaging.py")


def sample(items: list[pytest.Item], *, quick: bool) -> list[pytest.Item]:
    """Of the cases that differ only in their store, keeps one, which the test's name decides."""
    if quick:
        items = [each for each in items if not _is_slow(each)]
    alike = defaultdict(list)
    for item in items:
        params = item.callspec.params if hasattr(item, "callspec") else {}
        if "store_name" in params and not _is_skipped(item):
            others = tuple(id(value) for name, value in params.items() if name != "store_name")
            alike[item.nodeid.partition("[")[0], others].append(item)
    dropped = set()
    for cases in alike.values():
        if optional := [each for each in cases if quick or not _is_always_run(each)]:
            chosen = optional[crc32(cases[0].nodeid.encode()) % len(optional)]
            dropped.update(set(optional) - {chosen})
    return [each for each in items if each not in dropped]


def _is_always_run(item: pytest.Item) -> bool:
    is_default = item.callspec.params["store_name"] in DEFAULT
    return _is_in(item, _ON_EVERY_STORE) or (is_default and _is_in(item, _ON_DEFAULT_STORES))


def _is_slow(item: pytest.Item) -> bool:
    return _is_in(item, _SLOW) or item.get_closest_marker("thorough") is not None


def _is_skipped(item: pytest.Item) -> bool:
    conditions = [marker.args[0] for marker in item.iter_markers("skipif")]
    return any(conditions) or item.get_closest_marker("skip") is not None


def _is_in(item: pytest.Item, paths: tuple[str, ...]) -> bool:
    return item.nodeid.removeprefix("tests/").startswith(paths)
