"""Sends the supervisor the runner's stack while the application loads, to explain a slow start."""

import faulthandler
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from queuekit.worker.protocol import Loading
from queuekit.worker.runner.channel import Channel
from queuekit.worker.runner.greenlets import start_real_thread

_EVERY = 2.0
_GIL_HELD = 7.0
_NOT_THE_APPLICATION = ("<frozen", f"{Path(__file__).parents[2]}/")


@contextmanager
def reporting_stack(channel: Channel) -> Iterator[None]:
    """Send the main thread's stack at intervals until the block exits."""
    loading, stopped = threading.Lock(), threading.Lock()
    main, send = threading.get_ident(), channel.send

    def report() -> None:
        with stopped:
            while True:
                # This goes off only if C code holds the GIL, and so keeps this thread from running.
                faulthandler.dump_traceback_later(_GIL_HELD, file=2)
                if loading.acquire(timeout=_EVERY):
                    return faulthandler.cancel_dump_traceback_later()
                send(Loading(_stack_of(main)))

    with loading:
        start_real_thread(report)
        yield
    with stopped:  # Nothing is sent, and no stack is printed, once the runner is ready.
        pass


def _stack_of(thread: int) -> str:
    frames = traceback.extract_stack(sys._current_frames()[thread])
    own = [frame for frame in frames if not frame.filename.startswith(_NOT_THE_APPLICATION)]
    return "".join(traceback.format_list(own or frames)).encode(errors="replace").decode()
