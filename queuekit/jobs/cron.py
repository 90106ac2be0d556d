"""When a cron expression fires. Times are seconds since the epoch."""

import math
from bisect import bisect_left
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta, tzinfo

from queuekit.errors import suggestion

_DAY = 86400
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
    from cronsim import CronSim, CronSimError

    text = " ".join(str(value).split())
    text = _ALIASES.get(text.lower(), text)
    try:
        next(CronSim(text, datetime.now(UTC)))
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
    """CronSim is given only wall times: in a zone, it skips ticks after a half-hour change."""
    from zoneinfo import ZoneInfo

    minute, hour = cron.split()[-5:-3]
    walk = _by_the_clock if "*" in (minute[0], hour[0]) else _once_a_day
    return walk(cron, ZoneInfo(zone), math.floor(after))


def latest_tick(cron: str, zone: str, after: float, now: float) -> float | None:
    """Without walking through all that a long outage has missed."""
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


def _once_a_day(cron: str, zone: tzinfo, after: int) -> Iterator[float]:
    """A time that the clocks repeat fires the first time, and one that they skip as they jump."""
    for wall in _walls(cron, after + _offset(zone, after)):
        tick, other = (int(wall.replace(tzinfo=zone, fold=n).timestamp()) for n in (0, 1))
        if other < tick:
            tick = _change(zone, other, tick)
        if tick > after:
            yield float(after := tick)


def _by_the_clock(cron: str, zone: tzinfo, after: int) -> Iterator[float]:
    """Whenever the clocks show a matching time."""
    while True:
        offset = _offset(zone, after + 1)
        if (wall := next(_walls(cron, after + offset), None)) is None:
            return
        tick = int(wall.replace(tzinfo=UTC).timestamp()) - offset
        horizon = min(tick, after + _DAY)  # within which the clocks change at most once
        if _offset(zone, horizon) != offset:
            after = _change(zone, after + 1, horizon) - 1
        elif tick > horizon:
            after = max(horizon, tick - _DAY)
        else:
            yield float(after := tick)


def _walls(cron: str, after: int) -> Iterator[datetime]:
    from cronsim import CronSim

    return CronSim(cron, datetime.fromtimestamp(after, UTC).replace(tzinfo=None))


def _offset(zone: tzinfo, at: int) -> int:
    return int((datetime.fromtimestamp(at, zone).utcoffset() or timedelta()).total_seconds())


def _change(zone: tzinfo, before: int, after: int) -> int:
    """The first second between the two that has another offset than `before`."""
    old = _offset(zone, before)
    return before + bisect_left(range(before, after), True, key=lambda at: _offset(zone, at) != old)
