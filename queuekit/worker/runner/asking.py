"""Passes the requests of durable handlers to the supervisor, and its answers back."""

import queue
import threading
from collections import defaultdict
from contextlib import suppress
from functools import cached_property
from itertools import count
from typing import TYPE_CHECKING, Any

from queuekit.lifecycle.durable.requests import Answer, Question
from queuekit.worker.protocol import Asked
from queuekit.worker.runner.channel import Channel

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop, Future

_Numbered = tuple[int, Question]


class Asking:
    """Questions travel in groups of up to half the runner's jobs. So one half of the handlers runs
    while the store works for the other."""

    def __init__(self, channel: Channel, concurrency: int) -> None:
        self._channel = channel
        self._group_size = (concurrency + 1) // 2
        self._numbers = count()
        self._waiting: dict[int, Any] = {}
        """By the number of its question, a thread's queue or a task's future."""
        self._unsent: dict[AbstractEventLoop, list[_Numbered]] = {}

    def ask(self, question: Question) -> Answer:
        number = next(self._numbers)
        box: queue.SimpleQueue[Answer] = queue.SimpleQueue()
        self._waiting[number] = box
        if self._group_size == 1:
            self._channel.send(Asked([(number, question)]))
        else:
            self._from_threads.put((number, question))
        return box.get()

    def ask_from_loop(self, question: Question) -> "Future[Answer]":
        import asyncio

        number, loop = next(self._numbers), asyncio.get_running_loop()
        future = self._waiting[number] = loop.create_future()
        unsent = self._unsent.setdefault(loop, [])
        unsent.append((number, question))
        if len(unsent) >= self._group_size:
            self._send_for(loop)
        elif len(unsent) == 1:
            loop.call_soon(self._send_for, loop)
        return future

    def pass_on(self, answers: list[tuple[int, Answer]]) -> None:
        by_loop = defaultdict(list)
        for number, answer in answers:
            waiter = self._waiting.pop(number)
            if hasattr(waiter, "get_loop"):
                by_loop[waiter.get_loop()].append((waiter, answer))
            else:
                waiter.put(answer)
        for loop, own in by_loop.items():
            with suppress(RuntimeError):  # A loop that a handler has made may be closed by now.
                loop.call_soon_threadsafe(_resolve, own)

    def _send_for(self, loop: "AbstractEventLoop") -> None:
        if questions := self._unsent.pop(loop, None):
            self._channel.send(Asked(questions))

    @cached_property
    def _from_threads(self) -> "queue.SimpleQueue[_Numbered]":
        """A thread takes the questions from here, and sends all that have gathered at once."""
        questions: queue.SimpleQueue[_Numbered] = queue.SimpleQueue()

        def send() -> None:
            while first := questions.get():
                others = [questions.get() for _ in range(questions.qsize())]
                self._channel.send(Asked([first, *others]))

        threading.Thread(target=send, name="queuekit-asking", daemon=True).start()
        return questions


def _resolve(answers: list[tuple["Future[Answer]", Answer]]) -> None:
    for future, answer in answers:
        if not future.done():
            future.set_result(answer)
