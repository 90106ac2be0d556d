"""Passes the requests of durable handlers to the supervisor, and its answers back."""

import queue
from collections import defaultdict
from contextlib import suppress
from itertools import count
from typing import TYPE_CHECKING, Any

from queuekit.lifecycle.durable.requests import Answer, Question
from queuekit.worker.protocol import Asked
from queuekit.worker.runner.channel import Channel

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop, Future


class Asking:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._numbers = count()
        self._waiting: dict[int, Any] = {}
        """By the number of its question, a thread's queue or a task's future."""
        self._unsent: dict[AbstractEventLoop, list[tuple[int, Question]]] = {}

    def ask(self, question: Question) -> Answer:
        number = next(self._numbers)
        # It is looked up only now, because gevent may have replaced it since the import.
        box: queue.SimpleQueue[Answer] = queue.SimpleQueue()
        self._waiting[number] = box
        self._channel.send(Asked([(number, question)]))
        return box.get()

    def ask_from_loop(self, question: Question) -> "Future[Answer]":
        """The questions of one turn of the event loop travel together."""
        import asyncio

        number, loop = next(self._numbers), asyncio.get_running_loop()
        future = self._waiting[number] = loop.create_future()
        if loop not in self._unsent:
            self._unsent[loop] = []
            loop.call_soon(lambda: self._channel.send(Asked(self._unsent.pop(loop))))
        self._unsent[loop].append((number, question))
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


def _resolve(answers: list[tuple["Future[Answer]", Answer]]) -> None:
    for future, answer in answers:
        if not future.done():
            future.set_result(answer)
