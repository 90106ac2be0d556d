"""When schedules fire, against a walk through every minute."""

from datetime import UTC, date, datetime, timedelta
from functools import cache
from itertools import pairwise, takewhile
from zoneinfo import ZoneInfo

import pytest

from queuekit.jobs import cron

CHANGES = [
    *(("Europe/Paris", day) for day in ("2026-03-29", "2026-10-25")),
    *(("Australia/Lord_Howe", day) for day in ("2026-04-05", "2026-10-04")),
    *(("America/Santiago", day) for day in ("2026-04-04", "2026-09-06")),
]
BY_THE_CLOCK = {
    "0 * * * *": lambda at: at.minute == 0,
    "45 * * * *": lambda at: at.minute == 45,
    "*/20 * * * *": lambda at: at.minute % 20 == 0,
    "0 */3 * * *": lambda at: at.minute == 0 and at.hour % 3 == 0,
    "15 */2 * * *": lambda at: at.minute == 15 and at.hour % 2 == 0,
    "*/15 0-3 * * sun": lambda at: at.minute % 15 == 0 and at.hour <= 3 and at.weekday() == 6,
    "*/30 23 * * sat": lambda at: at.minute % 30 == 0 and at.hour == 23 and at.weekday() == 5,
}
FIXED = [(0, 0), (0, 30), (1, 0), (1, 45), (2, 0), (2, 15), (2, 30), (3, 0), (23, 0), (23, 59)]


@cache
def minutes(zone, day):
    """From three days before a change to two after: each time, and what the clocks show."""
    first = datetime.fromisoformat(day).replace(tzinfo=UTC).timestamp() - 3 * 86400 + 7 * 60
    times = (first + 60 * n for n in range(5 * 1440))
    return [(at, datetime.fromtimestamp(at, ZoneInfo(zone)).replace(tzinfo=None)) for at in times]


def check(expression, zone, day, expected):
    times = [at for at, _ in minutes(zone, day)]
    found = takewhile(lambda tick: tick <= times[-1], cron.ticks(expression, zone, times[0]))
    assert list(found) == expected
    for now in times[2 * 1440 :: 23]:  # a worker may start at any moment, also within the change
        past, coming = ([t for t in expected if (t > now) == side] for side in (False, True))
        assert cron.latest_tick(expression, zone, times[0], now + 0.5) == max(past, default=None)
        assert not coming or next(cron.ticks(expression, zone, now + 0.5)) == coming[0]


@pytest.mark.parametrize(("zone", "day"), CHANGES)
def test_a_wildcard_schedule_follows_the_clocks(zone, day):
    for expression, matches in BY_THE_CLOCK.items():
        check(expression, zone, day, [at for at, wall in minutes(zone, day)[1:] if matches(wall)])


@pytest.mark.parametrize(("zone", "day"), CHANGES)
def test_a_fixed_time_fires_once_a_day_when_the_clocks_first_reach_it(zone, day):
    for hour, minute in FIXED:
        shift, expected = timedelta(hours=hour, minutes=minute), {}
        for (_, before), (at, wall) in pairwise(minutes(zone, day)):
            if (wall - shift).date() > (before - shift).date():
                expected.setdefault((wall - shift).date(), at)
        assert len(expected) == (max(expected) - min(expected)).days + 1 >= 4
        check(f"{minute} {hour} * * *", zone, day, list(expected.values()))


@pytest.mark.parametrize(("day", "count"), [(date(2026, 3, 29), 23), (date(2026, 10, 25), 25)])
def test_an_hourly_job_on_the_days_of_change(day, count):
    paris = ZoneInfo("Europe/Paris")
    midnight = datetime(day.year, day.month, day.day, tzinfo=paris).timestamp()
    ticks = cron.ticks("0 * * * *", paris.key, midnight - 1)
    today = takewhile(lambda tick: datetime.fromtimestamp(tick, paris).date() == day, ticks)
    assert len(list(today)) == count


def test_the_latest_tick_after_years_of_downtime():
    now = datetime(2027, 6, 1, tzinfo=UTC).timestamp()
    assert cron.latest_tick("* * * * * *", "UTC", 0, now + 0.5) == now
    leap_day = datetime(2024, 2, 29, 23, 0, tzinfo=UTC).timestamp()
    assert cron.latest_tick("0 * 29 2 *", "UTC", 0, now) == leap_day
