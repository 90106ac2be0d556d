"""The page of schedules, and its actions."""

import pytest

import queuekit

pytestmark = pytest.mark.stores("sqlite")
ODD_ID = "<b>digest</b> für 7 & 'co'"


@pytest.fixture
def digest(web):
    @queuekit.job(name="shop.digest")
    def digest(user_id: int): ...

    return digest


@pytest.mark.stores("default")
def test_a_schedule_can_be_paused_run_resumed_and_removed(web, digest):
    queuekit.schedule(ODD_ID, digest.bind(7), every=90)
    page = web.get("/schedules")
    assert f"{ODD_ID} shop.digest every 90 s" in page.text and "<b>digest" not in page.html

    page = web.press(page, "Pause")
    assert f"Paused the schedule {ODD_ID}." in page.text and queuekit.schedules()[0].paused
    page = web.press(page, "Run now")
    assert "Dispatched the job" in page.text and web.counts() == (1, 0, 0, 0)
    page = web.press(page, "Resume")
    assert not queuekit.schedules()[0].paused

    assert f"Remove the schedule {ODD_ID}?" in web.press(page, "Remove").text
    assert f"Removed the schedule {ODD_ID}." in web.confirm(page, "Remove").text
    assert queuekit.schedules() == []
    assert web.press(page, "Pause").status == 404


def test_a_schedule_from_code_cannot_be_removed(web):
    @queuekit.job(name="shop.poll", every=5)
    def poll(): ...

    assert web.get("/schedules").target("Remove") is None
    assert web.client.post("/do/remove-schedule?schedule=shop.poll").status_code == 400
    assert web.client.post("/do/pause-schedule?schedule=").status_code == 400


def test_many_schedules_come_in_pages_and_can_be_searched(web, digest):
    for user in range(330):
        queuekit.schedule(
            f"{('odd', 'even', 'Even')[user % 3]}:{user}", digest.bind(user), every=60
        )
    assert "1 to 100 of 330" in web.get("/schedules").text
    found = web.get("/schedules", q=" EVEN ")
    last = web.press(found, "Last")
    assert "201 to 220 of 220" in last.text and "odd:" not in last.text
    assert "No match" in web.get("/schedules", q="nobody").text
