"""The rules of schedules, on a clock that the test moves."""

import asyncio
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import queuekit
from queuekit import InvalidJob, current_job, job
from queuekit.admin import schedules as admin
from queuekit.contracts import Envelope, Wait
from queuekit.contracts.queues import SCHEDULES
from queuekit.contracts.spec import Target
from queuekit.settings.connections import configuration
from queuekit.testing import FakeQueue
from queuekit.workflows.schedules import changes
from queuekit.workflows.schedules.changes import Arrived, Declare, Define, as_job
from queuekit.workflows.schedules.definition import Definition, Timing
from queuekit.workflows.schedules.entry import Entry, Fleet, Version, entry_id

HOUR, DAY = timedelta(hours=1), timedelta(days=1)
NOON = datetime(2026, 6, 1, 12, tzinfo=UTC).timestamp()


@pytest.fixture
def queue(root):
    with FakeQueue() as queue:
        yield queue


@pytest.fixture
def digest(queue):
    @job(name="digest")
    def digest(user_id: int, password: str = ""):
        return user_id, current_job().scheduled_at

    return digest


def users(runs):
    return [run.value[0] for run in runs]


def act(action, id):
    return admin.act(configuration().connection(), action, id)


def test_a_schedule_ticks_with_its_arguments_in_its_zone(queue, digest):
    queuekit.schedule("digest:7", digest.bind(7), cron="0 8 * * *", timezone="Asia/Tokyo")
    runs = queue.advance(3 * DAY)
    assert users(runs) == [7] * 3
    times = {run.value[1].astimezone(ZoneInfo("Asia/Tokyo")).time().isoformat() for run in runs}
    assert times == {"08:00:00"}
    queuekit.unschedule("digest:7")
    assert (queue.advance(3 * DAY), queuekit.schedules()) == ([], [])
    assert not configuration().connection().backend.counts()
    digest.dispatch(1)
    assert queue.run()[0].value == (1, None)


def test_the_same_values_change_nothing_and_other_arguments_keep_the_pace(queue, digest):
    ran = []
    for user in (1, 1, 1, 2, 2, 2):
        queuekit.schedule("a", digest.bind(user), every=HOUR)
        ran += queue.advance(timedelta(minutes=25))
    assert users(ran) == [1, 2]


def test_a_change_and_a_change_back_start_at_the_next_tick(queue, digest):
    queuekit.schedule("a", digest.bind(1), every=HOUR)
    queue.advance(timedelta(minutes=50))
    asyncio.run(queuekit.aschedule("a", digest.bind(1), every=DAY))
    queuekit.schedule(" a ", digest.bind(1), every=HOUR)
    assert not queue.advance(timedelta(minutes=59))
    assert users(queue.advance(timedelta(minutes=2))) == [1]
    asyncio.run(queuekit.aunschedule("a"))
    assert not queue.advance(DAY)


def test_a_paused_schedule_can_be_run_and_misses_its_ticks(queue, digest):
    queuekit.schedule("a", digest.bind(1), every=HOUR)
    act("pause", "a")
    queuekit.schedule("a", digest.bind(2), every=HOUR)
    assert [(each.paused, each.next_runs) for each in queuekit.schedules()] == [(True, [])]
    assert not queue.advance(timedelta(hours=5, minutes=30))
    act("run", "a")
    act("resume", "a")
    assert users(queue.advance(timedelta(minutes=29))) == [2]
    assert users(queue.advance(timedelta(minutes=2))) == [2]
    act("remove", "a")
    with pytest.raises(queuekit.QueueError, match="has no schedule 'a'"):
        act("pause", "a")


def test_a_schedule_in_code_can_be_paused_but_not_removed_or_replaced(queue, digest):
    @job(name="poll", every=90)
    def poll(): ...

    act("pause", "poll")
    assert not queue.advance(3 * DAY)
    queue.schedule(poll)
    assert not queue.advance(HOUR)
    act("resume", "poll")
    assert len(queue.advance(901)) == 10
    with pytest.raises(queuekit.QueueError, match="declared by its @job"):
        act("remove", "poll")
    with pytest.raises(InvalidJob, match="has its schedule in its @job"):
        queuekit.schedule("poll", digest.bind(1), every=5)


@pytest.mark.parametrize(("overlap", "jobs"), [("skip", 4), ("allow", 10)])
def test_overlap(queue, overlap, jobs):
    @job(every=10, overlap=overlap, max_attempts=2, backoff=25)
    def slow():
        raise ValueError

    queue.schedule(slow)
    assert len({run.id for run in queue.advance(101, allow_errors=True)}) == jobs


def test_the_list_hides_secrets_and_says_what_cannot_run(queue, digest):
    queuekit.schedule(
        "a", digest.options(queue="mail").bind(1, "hunter2"), every=90, overlap="SKIP"
    )
    (listed,) = queuekit.schedules(runs=2)
    assert (listed.id, listed.name, listed.queue, listed.source) == ("a", "digest", "mail", "api")
    assert (listed.every, listed.cron, listed.overlap, listed.error) == (90, None, "skip", None)
    assert listed.next_runs[1] - listed.next_runs[0] == timedelta(seconds=90)
    assert "hunter2" not in repr(listed)

    del queuekit.jobs.handler.handlers["digest"]

    @job(name="digest")
    def changed(account: str): ...

    assert "no longer fit" in queuekit.schedules()[0].error


def test_a_schedule_that_cannot_be_kept_is_reported_and_the_others_go_on(queue, digest, caplog):
    store = configuration().connection().backend
    lost_zone = Definition(Target("digest"), Timing("0 * * * *", "Mars/Olympus"))
    corrupt = Envelope(entry_id("corrupt"), SCHEDULES, "@schedule", b"\xc1", wait=Wait(seconds=1))
    store.push([as_job(Define("mars", lost_zone)), corrupt])
    queuekit.schedule("good", digest.bind(1), every=60)
    assert users(queue.advance(121)) == [1, 1]
    assert "mars cannot be kept" in caplog.text and "cannot be read" in caplog.text
    errors = [each.error for each in queuekit.schedules()]
    assert errors[0] is None and "corrupt" in errors[1] and "Mars/Olympus" in errors[2]

    queuekit.schedule("corrupt", digest.bind(2), every=60)
    assert sorted(users(queue.advance(61))) == [1, 2]


@pytest.mark.parametrize(
    ("id", "options", "message"),
    [
        ("a", {}, "needs cron"),
        ("a", {"cron": "61 * * * *"}, "is not a schedule"),
        ("a", {"cron": "@daily", "every": 5}, "both cron and every"),
        ("a", {"cron": "@daily", "timezone": "Tokyo"}, "Asia/Tokyo"),
        ("a", {"every": 5, "timezone": "UTC"}, "applies only to cron"),
        ("a", {"every": 0}, "at least 0.1"),
        ("a", {"every": "5"}, "seconds or a timedelta"),
        ("a", {"every": 5, "overlap": "never"}, "'allow' or 'skip'"),
        ("a", {"every": 5, "queue": "mail"}, "Give it to the call"),
        ("a", {"evry": 5}, "Did you mean '?every"),
        *((id, {"every": 5}, "1 to 255 printable") for id in (7, "", " ", "a\nb", "a" * 256)),
    ],
)
def test_a_wrong_schedule_is_refused_at_the_call(digest, id, options, message):
    with pytest.raises(InvalidJob, match=message):
        queuekit.schedule(id, digest.bind(1), **options)
    assert queuekit.schedules() == []


def test_a_wrong_call_is_refused(digest):
    wrong = {
        "made with .bind": digest,
        "schedule a job that dispatches it": queuekit.chain(digest.bind(1), digest.bind(2)),
        "PREVIOUS": digest.bind(queuekit.PREVIOUS),
        "Remove delay": digest.options(delay=5).bind(1),
        "expires as a duration": digest.options(expires=datetime.now(UTC) + DAY).bind(1),
    }
    for message, call in wrong.items():
        with pytest.raises(InvalidJob, match=message):
            queuekit.schedule("a", call, every=5)


def test_the_sync_connection_lists_schedules(root):
    queuekit.configure(connection="sync")

    @job
    def note(): ...

    queuekit.schedule("on-sync", note.bind(), every=5)
    assert [each.id for each in queuekit.schedules()] == ["on-sync"]
    queuekit.unschedule("on-sync")
    assert queuekit.schedules() == []


OLD = Definition(Target("report"), Timing("* * * * *"))
NEW = Definition(Target("report", "reports"), Timing("*/2 * * * *"))


def fleet(*definitions):
    return Fleet({"report"}, {"report": {each.digest for each in definitions}})


def declare(entry, definition, at):
    changes.apply(entry, [Arrived(Declare("report", definition), Version(0, at), False)])


def test_the_newer_definition_wins_while_a_worker_declares_it():
    entry = Entry("report")
    declare(entry, OLD, NOON)
    declare(entry, NEW, NOON + 1)
    for now in range(5, 300, 5):
        declare(entry, OLD, NOON + now)  # An old worker keeps restarting.
        entry.advance(fleet(OLD, NEW), NOON + now)
        assert (entry.in_force(fleet(OLD, NEW)), entry.wakes_at(NOON + now)) == (
            NEW,
            NOON + now + 5,
        )
    assert entry.last_tick == NOON + 240
    assert entry.advance(fleet(OLD), NOON + 301) is None
    assert entry.advance(fleet(OLD), NOON + 360) == NOON + 360


def test_a_tick_is_made_up_after_downtime_but_not_after_the_schedule_was_taken_out():
    for meanwhile, tick in ((Fleet((), {}), NOON + 600), (Fleet({"report"}, {}), None)):
        entry = Entry("report")
        declare(entry, OLD, NOON)
        assert entry.advance(meanwhile, NOON + 60) is None
        declare(entry, OLD, NOON + 630)
        assert entry.advance(fleet(OLD), NOON + 630) == tick


def test_a_store_whose_clock_was_ahead_does_not_stay_silent():
    entry = Entry("report")
    declare(entry, OLD, NOON)
    entry.advance(fleet(OLD), NOON + 1800)
    entry.advance(fleet(OLD), NOON + 10)
    assert entry.next_tick == NOON + 60


@settings(max_examples=100, derandomize=True, database=None, deadline=None)
@given(st.data())
def test_the_last_change_wins_in_whatever_order_and_however_often_they_arrive(data):
    made = data.draw(st.lists(st.sampled_from([OLD, NEW, None]), min_size=1, max_size=6))
    sent = [(Define("report", definition), stamp) for stamp, definition in enumerate(made, 1)]
    entry = Entry("report")
    for at, (change, stamp) in enumerate(data.draw(st.permutations(sent * 2))):
        changes.apply(entry, [Arrived(change, Version(stamp, NOON + at), True)])
        entry = msgspec.msgpack.decode(msgspec.msgpack.encode(entry), type=Entry)
    assert (entry.own, entry.timing) == (made[-1], made[-1] and made[-1].timing)
