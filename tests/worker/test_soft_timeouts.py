"""A soft timeout raises inside the handler, wherever that runs."""

import pytest

from queuekit import InvalidJob, job
from queuekit.contracts.retry import Rules
from queuekit.contracts.spec import Headers, JobSpec, Target

JOBS = """
    import asyncio, threading, time, ledger
    from queuekit import SoftTimeout, job

    def cleaned(name):
        ledger.record(cleaned=name, main=threading.current_thread() is threading.main_thread())

    @job(soft_timeout=0.2, max_attempts=1)
    def sleeps(step: float):
        try:
            while True:
                try:
                    time.sleep(step)
                except Exception:
                    pass
        except SoftTimeout:
            time.sleep(0.3)  # It is not raised a second time.
            cleaned("sleeps")

    async def child():
        try:
            await asyncio.sleep(600)
        finally:
            cleaned("child")

    @job(max_attempts=1)
    async def waits(in_the_block: bool):
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(child())
                await asyncio.sleep(600 * in_the_block)
        except SoftTimeout:
            async with asyncio.timeout(5):
                await asyncio.sleep(0.3)
            cleaned("waits")

    @job(soft_timeout=0.2, max_attempts=1)
    def careless():
        while True:
            time.sleep(0.01)

    @job(soft_timeout=0.2, max_attempts=1)
    async def acareless():
        await asyncio.sleep(600)

    class SlowToFinalize:
        def __del__(self):  # Python drops the exception that ends this.
            while True:
                time.sleep(0.01)

    @job(soft_timeout=0.1, max_attempts=1)
    def imports():
        try:
            import slow_to_import
            SlowToFinalize()
            while True:
                time.sleep(0.01)
        except SoftTimeout:
            cleaned(slow_to_import.NAME)

    @job(soft_timeout=0.2, timeout=0.8, max_attempts=1)
    def stubborn():
        try:
            time.sleep(600)
        except SoftTimeout:
            cleaned("stubborn")
            time.sleep(600)
"""


def errors(app):
    return {job.name: job.attempts.error for job in app.backend.browse("default", "failed", 0, 9)}


@pytest.mark.stores("redis")
@pytest.mark.parametrize(("concurrency", "step"), [(1, 600), (6, 0.01)])
def test_the_handler_can_clean_up_and_its_runner_lives_on(app, concurrency, step):
    app.project.write("soft.py", JOBS)
    app.project.write("slow_to_import.py", "import time\ntime.sleep(0.4)\nNAME = 'imports'")
    app.project.python(
        f"""
        import soft
        soft.sleeps.dispatch({step}), soft.sleeps.dispatch({step})
        for in_the_block in (False, True):
            soft.waits.options(soft_timeout=0.2).dispatch(in_the_block)
        soft.careless.dispatch(), soft.acareless.dispatch(), soft.imports.dispatch()
        """
    )
    app.drain("--concurrency", concurrency)
    cleaned = sorted(each["cleaned"] for each in app.records())
    assert cleaned == sorted(["child", "sleeps", "waits"] * 2 + ["imports"])
    assert all(each["main"] for each in app.records(cleaned="sleeps")) == (concurrency == 1)
    assert len({each["pid"] for each in app.records()}) == 1
    line = "queuekit.errors.SoftTimeout: The job ran past its soft_timeout of 0.2 s"
    assert errors(app) == {"soft.careless": line, "soft.acareless": line}


@pytest.mark.stores("redis")
def test_the_timeout_still_kills_a_handler_that_goes_on(app):
    app.project.write("soft.py", JOBS)
    app.project.python("import soft; soft.stubborn.dispatch()")
    app.drain()
    assert len(app.records(cleaned="stubborn")) == 1
    assert errors(app) == {"soft.stubborn": "Timed out after 0.8 s"}


def test_it_must_come_before_the_timeout():
    with pytest.raises(InvalidJob, match="soft_timeout must be shorter than timeout"):
        job(soft_timeout=30, timeout=30)(print)
    long = JobSpec(Target("long"), soft_timeout=3600)
    assert Rules().of(long).timeout == 3630
    assert Rules().of(long, Headers(timeout=5).encode()).timeout == 5
    assert Rules().of(long, Headers(soft_timeout=None).encode()).timeout == 600
