"""Django 6's Tasks, in the project in `site/`, which has no DATABASE_URL."""

import json
import shutil
from pathlib import Path
from textwrap import dedent

import pytest
from sqlalchemy import make_url

from tests.django.environment import prepare

SET_UP = """
    import json, os, django
    os.environ["DJANGO_SETTINGS_MODULE"] = "settings"
    django.setup()
    from datetime import timedelta
    from django.db import connection, transaction
    from django.tasks import default_task_backend
    from django.utils import timezone
"""


@pytest.fixture(scope="session")
def python():
    return prepare()


@pytest.fixture
def site(make_project, python):
    project = make_project()
    project.interpreter = python
    shutil.copytree(Path(__file__).with_name("site"), project.path, dirs_exist_ok=True)
    project.write(".lib/vendor/tasks.py", "from django.tasks import task\n@task\ndef ship(): ...")
    project.env["PYTHONPATH"] = str(project.path / ".lib")  # where no search looks
    return project


def script(site, code):
    return json.loads(site.python(dedent(SET_UP) + dedent(code)).stdout)


def on_postgres(site, store):
    url = make_url(store.env["DATABASE_URL"])
    database = {"NAME": url.database, "USER": url.username, "HOST": url.host, "PORT": url.port}
    database |= {"ENGINE": "django.db.backends.postgresql", "PASSWORD": url.password or ""}
    site.env |= {"SITE_DATABASE": json.dumps(database), "QUEUE_PREFIX": store.prefix}


def test_the_contract_under_pytest_django(site):
    assert (
        " passed" in site.run("-m", "pytest", "-q", "-Werror", "--ds=settings", "checks.py").stdout
    )


@pytest.mark.stores("sqlite", "postgres")
def test_a_bare_worker_runs_what_was_committed(site, store):
    if store.name == "postgres":
        on_postgres(site, store)
    site.env["QUEUE_HISTORY_SECONDS"] = "0"
    ids = script(
        site,
        """
        from shop import tasks, elsewhere
        from vendor.tasks import ship
        with transaction.atomic():
            results = {
                "add": tasks.add.enqueue(1, b=2),
                "fetch": tasks.fetch.using(queue_name="mail").enqueue("x"),
                "broken": tasks.broken.enqueue(),
                "stuck": tasks.stuck.using(backend="hasty", priority=-1).enqueue(),
                "foreign": elsewhere.foreign.using(backend="default").enqueue(),
                "ship": ship.enqueue(),
                "later": tasks.add.using(run_after=timezone.now() + timedelta(days=1)).enqueue(0),
            }
        with transaction.atomic():
            results["undone"] = tasks.add.enqueue(9, 9)
            transaction.set_rollback(True)
        import queuekit
        queuekit.dispatch_by_name("shop.trap.run")
        print(json.dumps({name: result.id for name, result in results.items()}))
        """,
    )
    site.write("shop/trap.py", "import ledger\nledger.record(signal='imported')\ndef run(): ...")
    worker = site.worker("--processes=1", "--id=first")
    finished = site.wait_for(6, signal="finished")
    assert worker.stop() == 0
    assert {each["name"]: each["status"] for each in finished} == {
        **dict.fromkeys(("add", "fetch", "foreign", "ship"), "SUCCESSFUL"),
        **dict.fromkeys(("broken", "stuck"), "FAILED"),
    }
    assert not site.records(signal="imported")
    assert not (site.path / "queuekit.db").exists()

    seen = script(
        site,
        f"""
        from django.tasks.exceptions import TaskResultDoesNotExist
        import shop.elsewhere
        def look(id):
            try:
                r = default_task_backend.get_result(id)
            except TaskResultDoesNotExist:
                return None
            if r.is_finished:
                assert r.enqueued_at < r.started_at == r.last_attempted_at < r.finished_at
                assert r.worker_ids == ["first"]
            errors = [error.exception_class.__name__ for error in r.errors]
            return r.status, r.attempts, r.return_value if r.status == "SUCCESSFUL" else errors
        print(json.dumps({{name: look(id) for name, id in {ids}.items()}}))
        """,
    )
    assert seen == {
        "add": ["SUCCESSFUL", 1, 3],
        "fetch": ["SUCCESSFUL", 1, ["x", 1, "mail"]],
        "broken": ["FAILED", 1, ["KeyError"]],
        "stuck": ["FAILED", 1, ["TimeoutError"]],
        "foreign": ["SUCCESSFUL", 1, None],
        "ship": ["SUCCESSFUL", 1, None],
        "later": ["READY", 0, []],
        "undone": None,
    }


VAULT = """
    from typing import Annotated
    from django.dispatch import receiver
    from django.tasks import task
    from django.tasks.signals import task_finished
    from queuekit import Secret

    @task(takes_context=True)
    def unlock(context, door, pin: Annotated[str, Secret], **more):
        raise KeyError(door, pin, more)

    @task
    async def aunlock(pin: Annotated[str, Secret]):
        raise KeyError(pin)

    @receiver(task_finished)
    def audit(task_result, **_):
        raise ValueError(task_result.args, task_result.kwargs)
"""


def test_secrets_are_hidden_in_logs_commands_and_errors(site):
    site.write("shop/vault.py", VAULT)
    by_name = 'import queuekit; queuekit.dispatch_by_name("shop.vault.aunlock", {"pin": "sesame0"})'
    site.python(dedent(SET_UP) + by_name)
    ids = script(
        site,
        """
        from shop import vault
        first = vault.unlock.enqueue("front", "sesame1", api_key="sesame2")
        print(json.dumps([first.id, vault.aunlock.enqueue(pin="sesame3").id]))
        """,
    )
    log = site.cli("work", "--processes=1", "--stop-when-empty").stderr
    assert log.count("Error calling audit") == 3
    errors = script(
        site,
        f"""
        import shop.vault
        print(json.dumps([default_task_backend.get_result(id).errors[0].traceback for id in {ids}]))
        """,
    )
    shown = [site.cli("show", ids[0]).stdout, site.cli("show", ids[1], "--json").stdout]
    for text in (log, *errors, *shown):
        assert "[hidden]" in text
        assert "sesame" not in text
    assert "front" in shown[0]


@pytest.mark.parametrize(("flags", "lines"), [([], 1), (["--quiet"], 0)])
def test_django_s_own_lines_follow_the_worker_s_flags(site, flags, lines):
    site.env["SITE_DEBUG"] = "1"
    script(site, "from shop import tasks; print(json.dumps(tasks.add.enqueue(1).id))")
    log = site.cli("work", "--processes=1", "--stop-when-empty", *flags).stderr
    assert site.records(signal="finished")
    assert log.count("state=SUCCESSFUL") == lines


def test_the_outbox_is_in_django_s_database(site):
    site.env |= {"QUEUE_CONNECTION_NAME": "jobs", "QUEUE_JOBS_CONNECTION": "database"}
    site.env |= {"DATABASE_JOBS_URL": "sqlite:///jobs.db", "QUEUE_VISIBILITY_TIMEOUT_SECONDS": "1"}
    status = script(
        site,
        """
        from queuekit.dispatch import after_commit
        from shop import tasks
        after_commit.submit = lambda *_: None  # as if it died right after its commit
        with transaction.atomic():
            result = tasks.add.enqueue(1, 2)
        result.refresh()
        print(json.dumps(result.status))
        """,
    )
    assert status == "READY"
    site.worker("--processes=1")
    site.wait_for(1, signal="finished", name="add")


def test_finished_tasks_move_with_their_arguments_errors_and_times(site):
    site.env |= {"QUEUE_NEW_CONNECTION": "database", "DATABASE_NEW_URL": "sqlite:///new.db"}
    ids = script(
        site,
        """
        from shop import tasks
        print(json.dumps([tasks.add.enqueue(1, b=2).id, tasks.broken.enqueue("x").id]))
        """,
    )
    site.cli("work", "--processes=1", "--stop-when-empty")
    look = f"""
        results = map(default_task_backend.get_result, {ids})
        print(json.dumps([
            [r.args, r.kwargs, [e.traceback for e in r.errors], r.started_at, r.finished_at]
            for r in results
        ], default=str))
        """
    before = script(site, look)
    site.cli("move", "--to", "new")
    site.env["QUEUE_CONNECTION_NAME"] = "new"
    (site.path / "site.db").unlink()
    added, broken = script(site, look)
    assert [added, broken] == before
    assert added[:3] == [[1], {"b": 2}, []]
    assert "KeyError" in broken[2][0]
    assert all(added[3:] + broken[3:])
