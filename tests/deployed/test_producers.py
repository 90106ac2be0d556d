"""Dispatching from threads, tasks and forked processes at once."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection

import pytest

from queuekit.testing.conformance.steps import take
from tests.servers.ports import HOST, Port

WEB = """
    import asyncio, json, os
    from jobs import quick

    def send(n):
        async def from_tasks():
            return await asyncio.gather(quick.adispatch(n), quick.adispatch(n))

        return [handle.id for handle in (quick.dispatch(n), *asyncio.run(from_tasks()))]

    def app(environ, start_response):
        ids = send(int(environ["QUERY_STRING"]))
        start_response("200 OK", [])
        return [json.dumps([os.getpid(), ids]).encode()]

    send(-1)  # The master has connections and a sender thread when it forks.
"""


def stored(app):
    jobs = [job for held in iter(lambda: take(app.backend), []) for job in held]
    return {job.id: json.loads(job.payload)["n"] for job in jobs}


@pytest.mark.stores("default")
def test_gunicorn_with_preload(app):
    app.project.write("web.py", WEB)
    port = Port()
    flags = ["--preload", "--workers=3", "--threads=4", f"--bind={HOST}:{port.number}"]
    home = {"HOME": str(app.project.path), "XDG_RUNTIME_DIR": None}  # for its control socket
    server = app.project.start("-m", "gunicorn", *flags, "web:app", env=home)
    server.wait_for_output("Listening at", 60)
    port.release()

    def get(n):
        with closing(HTTPConnection(HOST, port.number, timeout=60)) as connection:
            connection.request("GET", f"/?{n}")
            return n, *json.load(connection.getresponse())

    answers = []
    with ThreadPoolExecutor(12) as pool:
        while len({pid for _, pid, _ in answers}) < 3:
            answers += pool.map(get, range(len(answers), len(answers) + 36))
    assert server.stop() == 0
    promised = {id: n for n, _, ids in answers for id in ids}
    assert len(promised) == 3 * len(answers)
    assert {id: n for id, n in stored(app).items() if n >= 0} == promised
    assert "Traceback" not in server.output


@pytest.mark.stores("default", "cluster", "sentinel")
def test_a_fork_while_other_threads_dispatch(app):
    app.project.write("web.py", WEB)
    app.project.python(
        """
        import faulthandler, os, threading
        import ledger, web

        def keep_sending():
            while not done.is_set():
                ledger.record(n=0, ids=web.send(0))

        done = threading.Event()
        threads = [threading.Thread(target=keep_sending) for _ in range(3)]
        for thread in threads:
            thread.start()
        try:
            for n in range(1, 9):
                if not (child := os.fork()):
                    faulthandler.dump_traceback_later(60, exit=True)
                    ledger.record(n=n, ids=web.send(n))
                    os._exit(0)
                assert os.waitpid(child, 0)[1] == 0
        finally:
            done.set()
        """
    )
    promised = {id: record["n"] for record in app.records() for id in record["ids"]}
    assert len(promised) == 3 * len(app.records())
    assert set(promised.values()) == set(range(9))
    assert {id: n for id, n in stored(app).items() if n >= 0} == promised
