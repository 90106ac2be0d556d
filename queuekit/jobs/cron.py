"""When a cron expression fires. Times are seconds since the epoch."""

from collections.abc import Iterator
from datetime import UTC, datetime

from queuekit.errors import suggestion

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
    from zoneinfo import ZoneInfo

    from cronsim import CronSim

    for moment in CronSim(cron, datetime.fromtimestamp(after, ZoneInfo(zone))):
        # Begun inside the hour that autumn repeats, it can yield that hour's first pass.
        if (tick := moment.timestamp()) > after:
            yield tick
            after = tick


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
