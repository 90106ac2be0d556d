import json
from datetime import UTC, datetime, timedelta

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


@pytest.mark.parametrize("zone", ["Asia/Tokyo", "JST-9"])
def test_runners_log_in_the_supervisors_zone_and_jobs_keep_djangos(site, zone):
    site.write(
        "web/shop/clock.py",
        """
        import logging, time
        from queuekit import job

        @job
        def tell(): logging.warning("Its zone is %s", time.tzname[0])
        """,
    )
    site.cli("dispatch", "shop.clock.tell")
    log = site.cli("work", "--processes", 1, "--stop-when-empty", env={"TZ": zone}).stderr
    assert "Its zone is CST" in log
    for line in log.splitlines():
        written = datetime.fromisoformat(f"{line[:19]}+09:00")
        assert abs(datetime.now(UTC) - written) < timedelta(minutes=10), line
