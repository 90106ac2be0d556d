"""One connection's view of the settings, with errors that name the key, value and rule."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from queuekit.errors import ConfigError, without_password

_TRUTH = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(
    ("false", "no", "off", "0"), False
)


@dataclass(frozen=True)
class ConnectionSettings:
    """Reads plain keys such as `REDIS_HOST` as the connection `jobs` spells them:
    `REDIS_JOBS_HOST`. A key that it does not set is inherited, unless that is declined."""

    values: Mapping[str, str] = field(repr=False)
    name: str = ""
    """Empty for the connection with the plain keys."""
    root: Path = field(default_factory=Path.cwd)
    """The project root, against which relative paths are resolved."""
    clients: Mapping[str, object] = field(default_factory=dict, repr=False)
    """The caller's own clients: `engine` and `redis`."""

    def key(self, plain: str) -> str:
        """The spelling of a key that is this connection's own."""
        family, _, rest = plain.partition("_")
        return f"{family}_{self.name.upper()}_{rest}" if self.name else plain

    def own(self, plain: str) -> str | None:
        """A value that is never inherited: an address or a credential."""
        return self.values.get(self.key(plain))

    def text(self, plain: str, default: str = "") -> str:
        return self.own(plain) or self.values.get(plain) or default

    def flag(self, plain: str, default: bool, *, inherit: bool = True) -> bool:
        value = self.text(plain) if inherit else self.own(plain)
        if not value:
            return default
        if value.lower() not in _TRUTH:
            raise self.invalid(plain, "must be true or false")
        return _TRUTH[value.lower()]

    def number(self, plain: str, default: float, least: float) -> float:
        try:
            value = float(self.text(plain) or default)
        except ValueError:
            value = math.nan
        if not least <= value <= 1e9:
            raise self.invalid(plain, f"must be a number of seconds, at least {least:g}")
        return value

    def integer(
        self, plain: str, default: int, least: int, most: int = 2**31, *, inherit: bool = True
    ) -> int:
        value = (self.text(plain) if inherit else self.own(plain)) or str(default)
        if not re.fullmatch(r"[0-9][0-9_]{0,15}(?<!_)", value) or not least <= int(value) <= most:
            limit = f"from {least} to {most}" if most < 2**31 else f"of at least {least}"
            raise self.invalid(plain, f"must be a whole number {limit}")
        return int(value)

    def invalid(self, plain: str, rule: str) -> ConfigError:
        """The error for a value that breaks `rule`, under the key that supplied it."""
        key = self.key(plain) if self.own(plain) else plain
        return ConfigError(f"{key}={without_password(self.values.get(key, ''))!r} {rule}.")

    @property
    def lease(self) -> float:
        """The seconds for which a worker leases jobs. It renews them after a third of that."""
        return self.number("QUEUE_VISIBILITY_TIMEOUT_SECONDS", 30, 1)

    @property
    def prefix(self) -> str:
        """Of every key and table."""
        value = self.text("QUEUE_PREFIX", "queuekit")
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,39}", value):
            raise self.invalid(
                "QUEUE_PREFIX", "must be a letter and up to 39 more letters, digits, '_' or '-'"
            )
        return value
