"""A loopback TCP proxy that misbehaves on command."""

import asyncio
import threading
from collections.abc import Callable, Coroutine, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

from .ports import HOST, Port
from .server import Server


@dataclass(frozen=True)
class _Faults:
    delay: float = 0
    swallow: bool = False
    drop_replies_after: bytes | None = None
    close_on_drop: bool = False


@dataclass(eq=False)
class _Link:
    ends: list[asyncio.StreamWriter]
    # A direction that has lost bytes stays silent, since TCP never delivers a stream with a gap.
    loses_requests: bool = False
    loses_replies: bool = False

    def cut(self) -> None:
        for end in self.ends:
            end.transport.abort()


class Proxy:
    """Stands before a server. `url` and `env` are the server's, pointed at the proxy.

    Each fault is in force when its method returns, replaces the one before, and lasts until `heal`.
    """

    def __init__(self, server: Server, env: Mapping[str, str] | None = None) -> None:
        if not server.port:
            raise ValueError(f"{type(server).__name__} has no single port to stand before")
        self.server = server
        self.connections = self.requests = 0
        self.dropped_replies = 0
        self._env = dict(env or server.env)
        self._faults = _Faults()
        self._links: set[_Link] = set()
        self._listener: asyncio.Server | None = None

    @property
    def url(self) -> str:
        return self.reroute(self.server.url)

    @property
    def env(self) -> dict[str, str]:
        return {key: self.reroute(value) for key, value in self._env.items()}

    def reroute(self, url: str) -> str:
        return url.replace(f"{HOST}:{self.server.port}", f"{HOST}:{self.port}")

    def cut(self) -> None:
        """Closes every open link, once. New ones are accepted."""
        self._run(self._cut(lambda link: True))

    def refuse(self) -> None:
        """Closes every link and the port, like a server that is down."""
        self._run(self._stop_listening())
        self.cut()

    def delay(self, seconds: float) -> None:
        """Holds each piece of traffic for this long, in each direction."""
        self._run(self._apply(_Faults(delay=seconds)))

    def swallow(self) -> None:
        """Discards all traffic and closes nothing, like a dead network."""
        self._run(self._apply(_Faults(swallow=True)))

    def drop_replies(self, after: bytes = b"", *, close: bool = False) -> None:
        """Delivers requests and loses their replies.

        With `after`, such as `b"COMMIT"`, a link works until a request holds those bytes.
        With `close`, it is closed when the reply comes, so the client need not time out.
        """
        self._run(self._apply(_Faults(drop_replies_after=after, close_on_drop=close)))

    def heal(self, *, close: bool = True) -> None:
        """Ends all faults. Links that lost bytes are closed, or else stay open and silent."""
        self._run(self._apply(_Faults()))
        if close:
            self._run(self._cut(lambda link: link.loses_requests or link.loses_replies))

    def __enter__(self) -> Self:
        self._claim = Port()
        self.port = self._claim.number
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="proxy", daemon=True)
        self._thread.start()
        self.heal()
        return self

    def __exit__(self, *_: object) -> None:
        self.refuse()
        self._run(self._cancel_tasks())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        self._claim.release()

    def _run(self, step: Coroutine[Any, Any, None]) -> None:
        asyncio.run_coroutine_threadsafe(step, self._loop).result()

    async def _apply(self, faults: _Faults) -> None:
        self._faults = faults
        if self._listener is None:
            self._listener = await asyncio.start_server(self._serve, HOST, self.port)

    async def _stop_listening(self) -> None:
        if self._listener is None:
            return
        listener, self._listener = self._listener, None
        # asyncio leaks a socket that it has accepted but not yet wrapped when its server closes.
        self._loop.remove_reader(listener.sockets[0])
        await asyncio.sleep(0)
        listener.close()

    async def _cut(self, chosen: Callable[[_Link], bool]) -> None:
        for link in filter(chosen, self._links):
            link.cut()

    async def _cancel_tasks(self) -> None:
        while tasks := asyncio.all_tasks() - {asyncio.current_task()}:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)

    async def _serve(self, requests: asyncio.StreamReader, client: asyncio.StreamWriter) -> None:
        self.connections += 1
        link = _Link([client])
        self._links.add(link)
        with suppress(OSError, asyncio.CancelledError):
            replies, server = await asyncio.open_connection(HOST, self.server.port)
            link.ends.append(server)
            if self._listener:
                await asyncio.gather(
                    self._carry(link, requests, server, self._passes_request),
                    self._carry(link, replies, client, self._passes_reply),
                )
        link.cut()
        self._links.remove(link)

    async def _carry(
        self,
        link: _Link,
        source: asyncio.StreamReader,
        sink: asyncio.StreamWriter,
        passes: Callable[[_Link, bytes], bool],
    ) -> None:
        with suppress(OSError):
            while data := await source.read(1 << 16):
                if self._faults.delay:
                    await asyncio.sleep(self._faults.delay)
                if passes(link, data) and not sink.is_closing():
                    sink.write(data)
                    await sink.drain()
        # A dead network does not carry the news that one end has closed, either.
        if self._faults.swallow or link.loses_requests:
            link.loses_requests = link.loses_replies = True
        else:
            sink.close()

    def _passes_request(self, link: _Link, data: bytes) -> bool:
        self.requests += 1
        trigger = self._faults.drop_replies_after
        link.loses_replies |= trigger is not None and trigger in data
        link.loses_requests |= self._faults.swallow
        return not link.loses_requests

    def _passes_reply(self, link: _Link, data: bytes) -> bool:
        link.loses_replies |= self._faults.swallow or self._faults.drop_replies_after == b""
        if link.loses_replies:
            self.dropped_replies += 1
            if self._faults.close_on_drop:
                link.cut()
        return not link.loses_replies
