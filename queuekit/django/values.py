"""Values in the forms that Django's Tasks framework uses."""

import json
from datetime import UTC, datetime
from typing import Any

from django.conf import settings
from django.utils import timezone
from django.utils.json import normalize_json

from queuekit.errors import InvalidJob
from queuekit.jobs.sizes import Meter
from queuekit.jobs.values import DEEPEST, TooDeep
from queuekit.settings.connections import configuration

_SAFE_TO_COPY = 4 << 20
"""Bytes of JSON that can be copied without harm, so that the job's own limit can judge them."""


def as_datetime(seconds: float | None) -> datetime | None:
    if seconds is None:
        return None
    moment = datetime.fromtimestamp(seconds, UTC)
    return moment if settings.USE_TZ else timezone.make_naive(moment)


def plain(value: Any, connection: str | None = None) -> Any:
    """The value as it will arrive. Raises Django's own errors for what is not JSON."""
    try:
        if _exceeds(value, _SAFE_TO_COPY):
            limit = configuration().connection(connection).max_payload
            if _exceeds(value, limit):
                raise InvalidJob(
                    f"A task's arguments or result are too large: they are over the limit of "
                    f"{limit:,} bytes. Pass a key instead, or raise QUEUE_MAX_PAYLOAD_BYTES."
                )
    except TooDeep:
        raise InvalidJob(
            f"A task's arguments or result are nested deeper than {DEEPEST}, or contain "
            "themselves. Flatten them."
        ) from None
    return json.loads(json.dumps(normalize_json(value)))


def _exceeds(value: Any, limit: int) -> bool:
    # The list or dict that holds a call's arguments is not a level of nesting.
    return Meter(limit).measure([value], depth=-1) > limit
