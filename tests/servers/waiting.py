import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def wait_until(
    predicate: Callable[[], T], timeout: float = 30, message: str | Callable[[], str] = ""
) -> T:
    """Polls until `predicate` gives something true, and returns that.

    A callable `message` is evaluated at the timeout, so it can describe the final state.
    """
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    pause = 0.005
    while not (result := predicate()):
        if time.monotonic() > deadline:
            detail = message() if callable(message) else message
            raise AssertionError(f"timed out after {timeout:g} s: {detail or predicate}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.05)
    return result
