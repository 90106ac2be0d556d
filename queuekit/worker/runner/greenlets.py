"""For an application that calls gevent's `patch_all` as it is imported.

From then on the runner's threads are greenlets, which take turns on one real thread. So the runner
makes its locks, queues and socket only after it has loaded the application, and looks their classes
up by then.
"""

import sys
from _thread import start_new_thread
from collections.abc import Callable, Iterator
from contextlib import contextmanager


def start_real_thread(function: Callable[..., object], *args: object) -> None:
    """Start a thread that `threading` does not know of. gevent can patch `threading` safely only
    while that module knows of a single thread.
    """
    start_new_thread(function, args)


def are_in_use() -> bool:
    """Whether gevent has patched `threading`, so that new threads are greenlets."""
    monkey = sys.modules.get("gevent.monkey")
    return bool(monkey and monkey.is_module_patched("threading"))


@contextmanager
def interrupting(error: type[BaseException]) -> Iterator[Callable[[str], None]]:
    """Gives a function that raises the error in this greenlet, at the place where it waits."""
    gevent = sys.modules["gevent"]
    greenlet, calling = gevent.getcurrent(), True

    def throw(message: str) -> None:
        if calling:
            greenlet.throw(error(message))

    try:
        yield lambda message: gevent.get_hub().loop.run_callback(throw, message)
    finally:
        calling = False
