"""Runs workflows of empty steps on DBOS or Absurd, in their own environment, and prints the rate.

Arguments: the peer, its way of running, the number at once, the workflows, and the steps of each.
"""

import asyncio
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

URL = os.environ["BENCH_URL"]
peer, way = sys.argv[1:3]
at_once, workflows, steps = map(int, sys.argv[3:])
starts, ends, all_done = [], [], threading.Event()


def ended():
    ends.append(time.time())
    if len(ends) >= workflows:
        all_done.set()


def analyze():
    import psycopg

    with psycopg.connect(URL, autocommit=True) as connection:
        connection.execute("ANALYZE")


def absurd():
    import absurdctl
    import psycopg
    from absurd_sdk import Absurd, AsyncAbsurd

    def workflow(params, context):
        starts.append(time.time())
        for number in range(steps):
            context.step(f"step {number}", int)
        ended()

    async def nothing():
        return 0

    async def async_workflow(params, context):
        starts.append(time.time())
        for number in range(steps):
            await context.step(f"step {number}", nothing)
        ended()

    def serve():
        """A client has one connection, so each thread gets a client of its own."""
        client = AsyncAbsurd(URL) if way == "async" else Absurd(URL)
        client.register_task(name="workflow")(async_workflow if way == "async" else workflow)
        if way == "async":
            asyncio.run(client.start_worker(concurrency=at_once))
        else:
            client.start_worker(batch_size=10)

    with psycopg.connect(URL, autocommit=True) as connection:
        connection.execute(absurdctl.BUNDLED_SCHEMA_SQL)
    producer = Absurd(URL)
    producer.create_queue()
    for _ in range(workflows):
        producer.spawn("workflow", {}, queue="default")
    analyze()
    for _ in range(1 if way == "async" else at_once):
        threading.Thread(target=serve, daemon=True).start()


def dbos():
    from dbos import DBOS, DBOSClient

    DBOS(config={"name": "bench", "system_database_url": URL, "log_level": "ERROR"})

    @DBOS.step()
    def nothing():
        return 0

    @DBOS.workflow()
    def workflow():
        starts.append(time.time())
        for _ in range(steps):
            nothing()
        ended()

    DBOS.launch()
    if way == "called":
        pool = ThreadPoolExecutor(at_once)
        for _ in range(workflows):
            pool.submit(workflow)
        return
    client = DBOSClient(system_database_url=URL)
    for _ in range(workflows):
        client.enqueue({"workflow_name": workflow.__qualname__, "queue_name": "bench"})
    analyze()
    DBOS.register_queue("bench", worker_concurrency=at_once, polling_interval_sec=0.01)


{"absurd": absurd, "dbos": dbos}[peer]()
if not all_done.wait(300):
    sys.exit(f"Only {len(ends)} of {workflows} workflows have ended.")
print(workflows * steps / (max(ends) - min(starts)), flush=True)
os._exit(0)
