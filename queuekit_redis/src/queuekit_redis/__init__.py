"""The Redis and Valkey backend of queuekit."""

from queuekit_redis.backend import RedisBackend

__all__ = ["RedisBackend"]
