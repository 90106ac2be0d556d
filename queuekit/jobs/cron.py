"""When a cron expression fires. Times are seconds since the epoch."""

import math
from bisect import bisect_left
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta, tzinfo
from functools import lru_cache

from queuekit.errors import suggestion

_DAY = 86400
_LONGEST_CYCLE = 41
"""Years within which every date falls on every weekday."""
_ALIASES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


def expression(value: object) -> str:
    return _checked(" ".join(str(value).split()))


@lru_cache(maxsize=4096)
def _checked(text: str) -> str:
    from cronsim import CronSimError

    text = _ALIASES.get(text.lower(), text)
    try:
        next(_matches(text, datetime.now(UTC)))
    except (CronSimError, StopIteration) as error:
        raise ValueError(
            f"is not a schedule ({str(error).lower() or 'it never fires'}). Give minute, hour, "
            "day, month and weekday, such as '30 9 * * mon-fri'"
        ) from None
    return text


def zone_name(value: object) -> str:
    import zoneinfo

    name = str(value).strip()
    try:
        return zoneinfo.ZoneInfo(name).key
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        known = {each.lower(): each for each in zoneinfo.available_timezones()}
    if found := known.get(name.lower().replace(" ", "_")):
        return found
    cities = [each for low, each in known.items() if low.endswith(f"/{name.lower()}")]
    hint = suggestion(cities[0] if cities else name, known.values())
    raise ValueError(f"must be an IANA time zone, such as 'Europe/Paris'.{hint}".rstrip("."))


def ticks(cron: str, zone: str, after: float) -> Iterator[float]:
    """Yield the times after `after` at which the expression fires in this zone.

    CronSim is given only times without a zone, because in a zone it skips ticks after the clocks
    change by half an hour.
    """
    from zoneinfo import ZoneInfo

    minute, hour = cron.split()[-5:-3]
    walk = _wildcard_ticks if "*" in (minute[0], hour[0]) else _fixed_time_ticks
    return walk(cron, ZoneInfo(zone), math.floor(after))


def latest_tick(cron: str, zone: str, after: float, now: float) -> float | None:
    """Return the last tick that is later than `after` and no later than `now`, if any.

    It searches back from `now` in growing steps, so a long outage does not make it slow.
    """
    span, latest = 60.0, None
    while True:
        start = max(after, now - span)
        for tick in ticks(cron, zone, start):
            if tick > now:
                break
            latest = tick
        if latest is not None or start == after:
            return latest
        span *= 30


def _fixed_time_ticks(cron: str, zone: tzinfo, after: int) -> Iterator[float]:
    """Yield the ticks of an expression with fixed times of day.

    A time that the clocks repeat fires only the first time. A time that they skip fires at the
    moment of the jump.
    """
    for wall in _wall_clock_times(cron, after + _offset(zone, after)):
        tick, other = (int(wall.replace(tzinfo=zone, fold=n).timestamp()) for n in (0, 1))
        if other < tick:
            tick = _offset_change(zone, other, tick)
        if tick > after:
            yield float(after := tick)


def _wildcard_ticks(cron: str, zone: tzinfo, after: int) -> Iterator[float]:
    """Yield a tick whenever the clocks show a matching time, even one that they repeat."""
    while True:
        offset = _offset(zone, after + 1)
        if (wall := next(_wall_clock_times(cron, after + offset), None)) is None:
            return
        tick = int(wall.replace(tzinfo=UTC).timestamp()) - offset
        horizon = min(tick, after + _DAY)  # The clocks change at most once within a day.
        if _offset(zone, horizon) != offset:
            after = _offset_change(zone, after + 1, horizon) - 1
        elif tick > horizon:
            after = max(horizon, tick - _DAY)
        else:
            yield float(after := tick)


def _wall_clock_times(cron: str, after: int) -> Iterator[datetime]:
    from cronsim import CronSimError

    try:
        return _matches(cron, datetime.fromtimestamp(after, UTC).replace(tzinfo=None))
    except CronSimError as error:
        raise ValueError(f"{cron!r} is not a cron expression ({error})") from None


def _matches(cron: str, after: datetime) -> Iterator[datetime]:
    """A `+` before the weekday means that the day of the month must match too, and not either."""
    from cronsim import CronSim

    *fields, weekday = cron.split() or [""]
    if not weekday.startswith("+"):
        return CronSim(cron, after)
    by_date = " ".join([*fields, "*"])
    by_weekday = " ".join([*fields[:-2], "*", *fields[-1:], weekday[1:]])
    CronSim(by_date, after), CronSim(by_weekday, after)  # These raise if either is wrong.

    def of_both(start: datetime) -> Iterator[datetime]:
        while start.year < after.year + _LONGEST_CYCLE:
            times = [next(CronSim(each, start), datetime.max) for each in (by_date, by_weekday)]
            if times[0] == times[1] != datetime.max:
                yield (start := times[0])
            else:
                start = max(times) - timedelta(seconds=1)

    return of_both(after.replace(tzinfo=None))


def _offset(zone: tzinfo, at: int) -> int:
    return int((datetime.fromtimestamp(at, zone).utcoffset() or timedelta()).total_seconds())


def _offset_change(zone: tzinfo, before: int, after: int) -> int:
    """Return the first second between the two times at which the zone's offset has changed."""
    old = _offset(zone, before)
    return before + bisect_left(range(before, after), True, key=lambda at: _offset(zone, at) != old)
