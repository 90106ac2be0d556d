"""The error for what a Celery application cannot do on queuekit."""

from queuekit.errors import ConfigError


class NotSupported(ConfigError):
    """Celery was asked for something that queuekit does not do. The text says what to do."""
