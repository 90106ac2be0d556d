"""Redis is up, but cannot run a script yet."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import redis

from tests.servers import Redis
from tests.support import wait_until

IMPATIENT, PATIENT = {"REDIS_TIMEOUT": "1"}, {"REDIS_TIMEOUT": "120"}


def refuses(server, word):
    try:
        server.execute("DBSIZE")
    except redis.RedisError as error:
        return word in str(error)
    return False


def start(server, make_app):
    app = make_app(server.env | PATIENT)
    worker = app.worker(env=IMPATIENT)
    app.send("quick")
    app.wait_until_empty()
    return app, worker


def test_busy_is_retried(make_app):
    with Redis(options={"lua-time-limit": 10}) as server, ThreadPoolExecutor() as pool:
        app, worker = start(server, make_app)
        pool.submit(server.execute, "EVAL", "while true do end", 0)
        try:
            wait_until(lambda: refuses(server, "BUSY"))
            sent = pool.submit(app.send, "quick")
            worker.wait_for_output("BUSY", 90)
            assert not sent.done()
        finally:
            with suppress(redis.ResponseError):
                server.execute("SCRIPT", "KILL")
        app.wait_for(1, id=sent.result())
        assert worker.stop() == 0


def test_loading_is_retried(make_app):
    slowly = {"key-load-delay": 50_000, "loading-process-events-interval-bytes": 1024}
    with (
        Redis(durable=True, options=slowly | {"rdbcompression": "no"}) as server,
        ThreadPoolExecutor() as pool,
    ):
        app, worker = start(server, make_app)
        server.execute("MSET", *(word for n in range(2000) for word in (n, "x" * 1024)))
        server.stop()
        started = pool.submit(server.start)
        wait_until(lambda: refuses(server, "loading"))
        sent = pool.submit(app.send, "quick")
        wait_until(lambda: refusals(server) > 20)
        assert not sent.done()
        server.execute("CONFIG", "SET", "key-load-delay", 0)
        started.result()
        app.wait_for(1, id=sent.result())
        assert worker.stop() == 0


def refusals(server):
    with server.client() as client:
        return client.info("commandstats").get("cmdstat_evalsha", {}).get("rejected_calls", 0)
