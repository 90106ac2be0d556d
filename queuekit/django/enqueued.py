"""The call that enqueued a task, rebuilt from its job's headers and payload."""

import inspect
from typing import Any

import msgspec
from msgspec import Struct

from queuekit.jobs.payloads import plain_arguments


class Enqueued(Struct, array_like=True):
    """It travels as `Headers.extra`. A task that was dispatched by name has these defaults."""

    alias: str = ""
    positional: int = 0
    """How many arguments were given by position. The job holds them all by name."""
    priority: int = 0
    run_after: float | None = None

    def encode(self) -> str:
        return msgspec.json.encode(self).decode()

    @classmethod
    def read(cls, extra: str) -> "Enqueued":
        try:
            return msgspec.json.decode(extra, type=cls)
        except msgspec.DecodeError:
            return cls()

    def arguments(
        self, payload: bytes, signature: inspect.Signature
    ) -> tuple[list[Any], dict[str, Any]]:
        """The `args` and `kwargs` as they were given. A corrupt payload has none."""
        try:
            named = plain_arguments(payload)
        except (ValueError, msgspec.DecodeError):
            return [], {}
        if named.keys() == {"$args", "$kwargs"}:  # A migrated result lacks the names.
            return named["$args"], named["$kwargs"]
        args: list[Any] = []
        more = {}
        for position, (name, parameter) in enumerate(signature.parameters.items()):
            if name not in named:
                continue
            if parameter.kind is parameter.VAR_KEYWORD:
                more = named.pop(name)
            elif parameter.kind is parameter.VAR_POSITIONAL:
                args += named.pop(name)
            elif len(args) == position < self.positional:
                args.append(named.pop(name))
        return args, named | more
