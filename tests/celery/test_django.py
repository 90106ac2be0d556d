"""Celery's fix-up for Django works in a runner."""

import shutil
from textwrap import dedent

import pytest

from tests.test_examples import EXAMPLES

TASKS = """
    from django.db import connection
    from ledger import record

    @shared_task
    def look(n):
        record(n=n, was_connected=connection.connection is not None)
        connection.ensure_connection()
"""
SEND = """
    import shop, django
    django.setup()
    from django.db import transaction
    from shop.tasks import look
    with transaction.atomic():
        look.delay_on_commit(1)
    look.delay(2)
"""


@pytest.mark.stores("redis")
def test_each_task_gets_a_fresh_connection_and_beat_is_kept(project):
    left_by_a_run = shutil.ignore_patterns("*.db*", "__pycache__")
    shutil.copytree(
        EXAMPLES / "celery_shop", project.path, ignore=left_by_a_run, dirs_exist_ok=True
    )
    project.write("shop/tasks.py", (project.path / "shop/tasks.py").read_text() + dedent(TASKS))
    project.python(SEND)
    project.cli("work", "--celery", "shop", "--processes", 1, "--stop-when-empty")
    runs = [(each["n"], each["was_connected"]) for each in project.records()]
    assert runs == [(1, False), (2, False)]
    assert "beat:sales" in project.cli("schedule").stdout
