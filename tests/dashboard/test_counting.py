"""On SQL a count reads an index entry for every job, so no request makes more than one."""

from types import SimpleNamespace

import pytest

from queuekit.dashboard import cache, pages

pytestmark = pytest.mark.stores("sqlite")

PAGES = [
    *(f"/{section}" for section in ("", *pages.SECTIONS)),
    "/jobs?state=failed&q=shop",
]


def test_pages_share_one_count_until_a_hard_reload(web, counted, monkeypatch):
    monkeypatch.setattr(cache, "time", SimpleNamespace(monotonic=lambda: 1000.0))
    paths = [*PAGES, f"/jobs/{web.fail()[0]}", f"/jobs/{web.push()[0]}"]
    for path in paths:
        counted.reset_mock()
        web.get(path)
        assert counted.call_count == 1, path
    del web.client.headers["Cache-Control"]
    for path in paths:
        web.get(path)
    assert counted.call_count == 1


@pytest.mark.parametrize(
    ("action", "expected"),
    [
        ("pause?queue=default", 0),
        ("resume?queue=default", 0),
        ("retry?id={failed}", 0),
        ("forget?id={failed}", 0),
        ("cancel?id={ready}", 0),
        ("clear?queue=default", 0),
        ("retry-all?state=failed", 1),
        ("cancel-all?state=ready&q=shop", 1),
    ],
)
def test_a_change_counts_once_or_not_at_all(web, counted, action, expected):
    target = action.format(ready=web.push()[0], failed=web.fail()[0])
    assert web.client.post(f"/do/{target}", follow_redirects=False).status_code == 303
    assert counted.call_count == expected
