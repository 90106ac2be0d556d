import json

import pytest


@pytest.fixture
def site(make_project):
    project = make_project()
    project.write(
        "web/manage.py", "import os\nos.environ.setdefault('DJANGO_SETTINGS_MODULE', 'conf.live')"
    )
    for name in ("live", "other"):
        project.write(
            f"web/conf/{name}.py",
            f"""
            INSTALLED_APPS = ["shop"]
            ENGINE = "django.db.backends.sqlite3"
            DATABASES = {{"default": {{"ENGINE": ENGINE, "NAME": "{name}.db"}}}}
            """,
        )
    project.write("web/shop/__init__.py", "")
    project.write(
        "web/shop/models.py", "from django.db.models import Model\nclass Order(Model): ..."
    )
    project.write(
        "web/shop/tasks.py",
        """
        from queuekit import job
        from shop.models import Order

        @job(queue="mail")
        def send(order_id: int): ...
        """,
    )
    return project


def test_manage_py_leads_every_command_to_djangos_database(site):
    site.cli("dispatch", "shop.tasks.send", '{"order_id": 1}')
    stats = json.loads(site.cli("stats", "--json").stdout)
    assert stats["store"].endswith("live.db")
    assert stats["queues"]["mail"]["ready"] == 1


def test_the_env_file_wins_over_manage_py(site):
    site.write(".env", "DJANGO_SETTINGS_MODULE=conf.other")
    assert "other.db" in site.cli("migrate").stdout


def test_missing_settings_are_one_line(site):
    done = site.cli("stats", env={"DJANGO_SETTINGS_MODULE": "conf.absent"}, check=False)
    assert done.returncode == 1
    (line,) = done.stderr.splitlines()
    assert "no module 'conf.absent'" in line
