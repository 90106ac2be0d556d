"""Reads the raw settings. `configure()` wins over the environment, which wins over `.env`."""

import io
import json
import logging
import os
import re
from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path

from queuekit.errors import ConfigError, suggestion

log = logging.getLogger("queuekit")

KEYS = {
    f"{family}_{key}"
    for family, keys in {
        "QUEUE": "ALLOW_EVICTION AUTO_MIGRATE CONNECTION CONNECTION_NAME DASHBOARD_PASSWORD "
        "FAILOVER HISTORY_ARGUMENTS HISTORY_BYTES HISTORY_SECONDS IMPORTS MAX_ATTEMPTS "
        "MAX_CRASHES MAX_PAYLOAD_BYTES OUTBOX PREFIX "
        "RETRY_BASE_DELAY_SECONDS SKIP_LOCKED VISIBILITY_TIMEOUT_SECONDS",
        "DATABASE": "TIMEOUT URL",
        "REDIS": "CLUSTER CLUSTER_SEEDS DATABASE HOST PASSWORD PORT SENTINELS SENTINEL_MASTER "
        "SENTINEL_PASSWORD TIMEOUT TLS TLS_CA_FILE TLS_VERIFY_PEER URL USERNAME WAIT_REPLICAS",
    }.items()
    for key in keys.split()
}
_FAMILIES = ("QUEUE_", "DATABASE_", "REDIS_")


def read(root: Path, configured: Mapping[str, str]) -> dict[str, str]:
    """Merge the sources. Unknown keys are kept, because another package's backend may use them."""
    values = env_file(root / ".env") | environment() | dict(configured)
    for key, value in values.items():
        if key.startswith(_FAMILIES) and "\ufffd" in value:
            raise ConfigError(f"{key} is not valid text. Save {root / '.env'} as UTF-8.")
        if key.startswith("QUEUE_") and not is_known(key) and (hint := suggestion(key, KEYS, 0.9)):
            log.warning("%s is not a setting of queuekit.%s", key, hint)
    return {key: value for key, value in values.items() if value}


def environment() -> dict[str, str]:
    return _tidy(os.environ)


def is_known(key: str) -> bool:
    """Whether it is a plain key, or a named connection's spelling of one."""
    family, *words = key.split("_")
    return any("_".join([family, *words[start:]]) in KEYS for start in range(len(words)))


def from_code(settings: Mapping[str, object]) -> dict[str, str]:
    """`configure()`'s keywords as keys and text. `QUEUE_` may be left out."""
    values = {}
    for name, value in settings.items():
        key = name.upper() if name.upper().startswith(_FAMILIES) else f"QUEUE_{name.upper()}"
        if not is_known(key) and not name.isupper():
            hint = suggestion(key.lower(), [known.lower() for known in KEYS])
            raise ConfigError(f"configure() has no setting {name!r}.{hint}")
        if value is None and key.endswith("_MAX_ATTEMPTS"):
            raise ConfigError(f"{name} must be a number here. Only a @job can have no limit.")
        if isinstance(value, timedelta):
            value = value.total_seconds()
        elif hasattr(value, "render_as_string"):
            # This is a SQLAlchemy URL, whose str() would hide the password.
            value = value.render_as_string(hide_password=False)
        elif isinstance(value, list | tuple):
            value = ",".join(map(str, value))
        values[key if is_known(key) else name] = "" if value is None else str(value).strip()
    return values


def _tidy(values: Mapping[str, str | None]) -> dict[str, str]:
    """Upper-case the keys, strip the values, and drop those that are unset.

    Docker's `--env-file` keeps quotes and carriage returns, and Laravel writes `null` for unset.
    """
    tidy = {}
    for key, value in sorted(values.items(), key=lambda item: item[0].isupper()):
        value = re.sub(r"""^(["'])(.*)\1$""", r"\2", (value or "").strip()).strip()
        if value and value != "null":
            tidy[key.strip().upper()] = value
    return tidy


def env_file(path: Path) -> dict[str, str]:
    if not path.is_file():
        return {}
    from dotenv.main import DotEnv
    from dotenv.parser import parse_stream

    try:
        data = path.read_bytes()
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None
    text = data.decode(json.detect_encoding(data), "replace")
    for line in parse_stream(io.StringIO(text)):
        key = re.search(r"\b(QUEUE|DATABASE|REDIS)_\w+", line.original.string.upper())
        if key and is_known(key[0]) and (line.error or (line.key and line.value is None)):
            raise ConfigError(f"{path} has a line for {key[0]} that is not of the form KEY=value.")
    # Without `override`, a reference such as ${NAME} prefers the environment.
    return _tidy(DotEnv(None, io.StringIO(text), override=False).dict())
