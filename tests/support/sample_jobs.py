"""Copied into a test's project as `jobs`. Each job records its start, and its end if it has one."""

import asyncio
import ctypes
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import ledger

from queuekit import Fail, Release, current_job, job


def note(event, **fields):
    now = current_job()
    ledger.record(event=event, job=now.name[5:], id=now.id, attempt=now.attempt, **fields)


def is_open(gate):
    return Path(__file__).with_name(f"{gate}.open").exists()


@job
def quick(n: int = 0):
    note("end", n=n)


@job
def ignoring(text: str): ...


@job
async def quick_async(n: int = 0):
    note("end", n=n, loop=id(asyncio.get_running_loop()))


@job
def sleep(seconds: float, n: int = 0):
    note("start", n=n, main=threading.current_thread() is threading.main_thread())
    time.sleep(seconds)
    note("end", n=n)


@job
def exit_later(seconds: list[float]):
    """Each attempt crashes after its own time, and the last of them serves for all later ones."""
    note("start")
    time.sleep(seconds[min(current_job().attempt, len(seconds)) - 1])
    os._exit(1)


@job
def gated(gate: str = "gate"):
    note("start")
    while not is_open(gate):
        time.sleep(0.01)
    note("end")


@job
async def gated_async(gate: str = "gate", stubborn: bool = False):
    note("start")
    try:
        while not is_open(gate):
            with suppress(*[asyncio.CancelledError] * stubborn):
                await asyncio.sleep(0.01)
    except asyncio.CancelledError:
        note("cancelled")
        raise
    note("end")


@job
async def block_loop():
    note("start")
    time.sleep(600)


@job
def hold_gil(seconds: int):
    note("start")
    ctypes.PyDLL(None).sleep(seconds)
    note("end")


@job
def silent_socket():
    note("start")
    one, _other = socket.socketpair()
    one.recv(1)


@job
def spawn_child():
    child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
    note("start", child=child.pid)
    child.wait()


@job(backoff=0)
def flaky(failures: int):
    note("start")
    if current_job().attempt <= failures:
        raise ValueError(f"attempt {current_job().attempt} went wrong")
    note("end")


@job
def broken(message: str = "no"):
    note("start")
    raise ValueError(message)


@job(max_attempts=1)
def releasing(times: int, delay: float = 0):
    note("start")
    if current_job().attempt <= times:
        raise Release(delay=delay)
    note("end")


@job
def giving_up():
    note("start")
    raise Fail("the card is stolen")


@job(max_attempts=1)
def segfault():
    note("start")
    ctypes.string_at(0)


@job
def kill_worker():
    note("start")
    os.kill(os.getppid(), signal.SIGKILL)
    time.sleep(600)


@job
def grow(megabytes: int):
    kept.append(b"x" * (megabytes << 20))
    note("end")


kept = []
