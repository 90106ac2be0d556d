"""`durable.step`: runs a function until it has succeeded once."""

import asyncio
import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from queuekit.errors import Misuse
from queuekit.jobs.decorators import is_async, parameters_of
from queuekit.jobs.returned import Returned
from queuekit.jobs.running import Run, in_step
from queuekit.jobs.secrets import marked_in_value
from queuekit.lifecycle.durable.saved import Saved
from queuekit.lifecycle.results import Value
from queuekit.workflows.durable.journal import Operation


class Returns(NamedTuple):
    """What a function's signature says about its value."""

    codec: Returned
    secrets: tuple[str, ...]
    is_async: bool


_known: WeakKeyDictionary[Any, Returns] = WeakKeyDictionary()


def returns_of(function: Callable[..., Any]) -> Returns:
    key = getattr(function, "__func__", function)
    with suppress(KeyError, TypeError):  # Not every callable can be a weak key.
        return _known[key]
    parameters = parameters_of(function)
    secrets = marked_in_value(parameters.returns, parameters.scope)
    found = Returns(Returned.of(function), secrets, is_async(function))
    with suppress(TypeError):
        _known[key] = found
    return found


async def step(name: str, function: Any, args: Any, kwargs: Any, *, blocking: bool) -> Any:
    with Operation("step", name, blocking=blocking) as operation:
        if not callable(function):
            raise Misuse(
                f"{operation.label} takes a function and then its arguments, as in "
                f"step('charge', charge_card, 42), and was given {type(function).__name__}."
            )
        returns = returns_of(function)
        await operation.begin()
        if not (saved := operation.find("step")):
            operation.count()
            token = in_step.set((operation.run, operation.name))
            try:
                if blocking or returns.is_async:
                    value = function(*args, **kwargs)
                else:
                    value = await asyncio.to_thread(function, *args, **kwargs)
                if inspect.isawaitable(value):
                    value = _wait_for(operation.run, value) if blocking else await value
            finally:
                in_step.reset(token)
            operation.keeps_name = True
            operation.refuse_transaction("has left a transaction open. Commit it inside the step")
            encoded = Value(*returns.codec.encode(value))
            if not encoded.json:
                raise Misuse(f"{operation.label} has run, but {encoded.note}.")
            saved = await operation.save(Saved("step", operation.name, 0, encoded, returns.secrets))
        return returns.codec.decode(*saved.value)


def _wait_for(run: Run, awaitable: Any) -> Any:
    async def as_coroutine() -> Any:
        return await awaitable

    return run.host.wait_for(as_coroutine())
