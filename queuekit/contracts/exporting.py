"""What a backend says of a caller's own client whose options do not fit into plain settings."""

from collections.abc import Callable
from enum import IntEnum

from queuekit.contracts.connection import ConnectionSettings
from queuekit.errors import ConfigError


class Tls(IntEnum):
    """What a client insists on. Each includes those before it."""

    NONE = 0
    ENCRYPTION = 1
    A_VERIFIED_CERTIFICATE = 2
    A_VERIFIED_HOST_NAME = 3


class Unexportable(ConfigError):
    """The client has something that bears on security or on reaching its server."""

    def __init__(
        self, cause: str, key: str, tls: Tls, tls_of: Callable[[ConnectionSettings], Tls | None]
    ) -> None:
        """`tls_of` gives None for settings that have no address."""
        super().__init__(f"{cause}, which queuekit cannot use for connections of its own.")
        self._key, self._tls, self._tls_of = key, tls, tls_of

    def require_substitute(self, plain: ConnectionSettings) -> None:
        """Raise unless the plain settings name a server, with TLS that is no weaker."""
        if (tls := self._tls_of(plain)) is None:
            raise ConfigError(
                f"{self} Also set {self._key}, with the credentials and TLS options in it."
            ) from None
        if tls < self._tls:
            lacking = self._tls.name.lower().replace("_", " ")
            raise ConfigError(
                f"{self} {self._key} cannot stand in, because it does not insist on {lacking}. "
                "Add the TLS options to it."
            ) from None
