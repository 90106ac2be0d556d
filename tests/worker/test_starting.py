"""A worker that cannot start says why in one line, and touches no job."""

import pytest

from queuekit.cli import main

pytestmark = pytest.mark.stores("redis")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--processes 0", "--processes 0 must be from 1 to 256"),
        ("--concurrency -1", "--concurrency -1 must be from 1"),
        ("--tries 0", "--tries 0 must be at least 1"),
        ("--timeout nan", "--timeout nan must be at least"),
        ("--memory lots", "must be megabytes, such as 512"),
        ("--queue a/b", "The queue name 'a/b' must be"),
        ("--queue ,", "The queue name ',' must be"),
        ("--log-format xml", "must be one of text, json"),
    ],
)
def test_a_bad_flag(flags, message, capsys):
    with pytest.raises(SystemExit, match="1"):
        main(["work", *flags.split()])
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("source", "env", "message"),
    [
        ("import missing_package", {}, "missing_package"),
        ("import os; os.abort()", {}, "killed by SIGABRT while it loaded"),
        ("queuekit.on('process_start')(lambda: 1 / 0)", {}, "raised ZeroDivisionError"),
        ("", {"QUEUE_MAX_ATTEMPTS": "many"}, "QUEUE_MAX_ATTEMPTS='many' must be"),
        ("", {"REDIS_URL": "http://localhost"}, "REDIS_URL="),
    ],
)
def test_a_broken_application_or_setting(app, source, env, message):
    app.project.write("more.py", f"import queuekit\n{source}\n@queuekit.job\ndef more(): ...")
    id = app.send("quick")
    done = app.cli("work", "--processes", 2, env=env, check=False)
    assert done.returncode == 1
    assert message in done.stderr.splitlines()[-1]
    assert done.stderr.count(message) == 1
    assert "Traceback" not in done.stderr
    assert (app.job(id).state, app.job(id).attempts) == ("ready", None)


def test_a_worker_without_jobs_takes_none(app):
    id = app.send("quick")
    (app.project.path / "jobs.py").unlink()
    assert "No @job was found" in app.drain().output
    assert app.job(id).attempts is None


def test_a_mistyped_queue_is_pointed_out(app):
    done = app.cli("work", "--processes", 1, "--stop-when-empty", "--queue", "defualt,other")
    assert "No job declares the queue defualt. Did you mean default?" in done.stderr
    assert done.stderr.count("No job declares") == 1


def test_settings_made_in_code_reach_the_supervisor(app):
    app.project.write(
        "setup_queue.py",
        f"""
        import queuekit, redis
        queuekit.configure(redis=redis.Redis.from_url({app.project.env["REDIS_URL"]!r}))
        """,
    )
    app.send("quick")
    app.drain(env={"REDIS_URL": None, "QUEUE_CONNECTION": None, "QUEUE_IMPORTS": "setup_queue,*"})
    assert len(app.records()) == 1


def test_an_unreachable_store_is_reported_once_and_awaited(app, store):
    app.send("quick")
    with store.proxy() as proxy:
        proxy.refuse()
        worker = app.worker(env=proxy.env)
        worker.wait_for_output("Cannot connect")
        proxy.heal()
        app.wait_for(1)
        assert worker.stop() == 0
    assert worker.output.count("Cannot connect") == 1
