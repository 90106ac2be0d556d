"""Runs the short suite at each end of what queuekit supports: `python -m tests.matrix`.

Each run has its own environment, kept inside the main one. Unknown options go to pytest.
"""

import argparse
import subprocess
import sys
from pathlib import Path

from uv import find_uv_bin

from tests.servers.binaries import build_folder
from tests.servers.install import install

ROOT = Path(__file__).parents[1]
PYTHONS = {"lowest": "python311", "newest": "python314"}
PRODUCT = [
    *("-e", ".[metrics,otel,testing,web]", "-e", "queuekit_redis"),
    *("-e", "queuekit_sql[postgres,mysql]", "--group", "frameworks"),
]
# redis-py 5.0 takes any hiredis, and this is the first with wheels for Python 3.11.
OLDEST_HIREDIS = "hiredis==2.1.0"
SHORT_SUITE = [
    # Dispatching, arguments and settings.
    *("jobs", "dispatch", "testing", "tracing", "settings/test_sources.py"),
    *("settings/test_connections.py", "application/test_django.py"),
    "transactions",
    # The drivers.
    *("backends/test_own_clients.py", "backends/test_redis*.py"),
    # A real worker, on each default store.
    "worker/test_running.py::test_a_dispatch_from_code_wakes_a_worker_and_keeps_its_delay",
    "worker/test_running.py::test_each_job_has_a_context_of_its_own_and_may_fork",
    "worker/test_metrics.py::test_metrics_are_served_and_a_taken_port_is_reported",
    "worker/test_orm.py",
    # The libraries that an application brings.
    "worker/test_process.py::test_jobs_run_under_gevent",
    "worker/test_reporting.py::test_sentry_hears_of_each",
    *("celery/test_tasks.py::test_tasks_and_canvases_run_beside_jobs", "celery/test_sentry.py"),
    "celery/test_endings.py::test_a_task_that_had_ended_before_the_crash_keeps_its_end",
    "celery/test_endings.py::test_a_crash_or_a_time_limit_fails_the_result_and_what_follows",
    "backends/test_sql_django.py",
    "backends/test_sql_schema.py::test_the_alembic_filter_hides_only_queuekits_tables",
    # The command and the dashboard.
    *("cli/test_program.py", "cli/test_dispatch.py", "cli/test_changing.py", "cli/test_reports.py"),
    *("dashboard/test_pages.py", "dashboard/test_guards.py", "test_windows.py"),
]
LEFT_OUT = {
    "lowest": [
        # Before pydantic 2.11, a model with a serialization alias is refused at dispatch.
        "test_a_model_s_unset_fields_stay_unset_unless_a_factory_made_them",
        # These set SQLite's `transaction_mode`, which is new in Django 5.1.
        "(transactions and test_django and sqlite)",
    ],
    "newest": [],
}
IGNORED_WARNINGS = {
    "lowest": [
        "ignore::DeprecationWarning",  # Old libraries use what newer ones have deprecated.
        "ignore:Unclosed <MemoryObject:ResourceWarning",  # Old Starlette's middleware leaks these.
    ],
    "newest": ["ignore:savepoint() is deprecated"],  # The tests call it; Django 6.1 renames it.
}


def find_python(end: str) -> Path:
    if end == "lowest" and sys.version_info[:2] == (3, 11):
        return Path(sys.executable)
    install(PYTHONS[end])
    return build_folder(PYTHONS[end]) / "bin/python"


def prepare(end: str, python: Path) -> Path:
    """Builds the environment afresh, so that no earlier choice of versions stays."""
    folder = Path(sys.prefix, end)
    uv("venv", "--clear", "--python", python, folder)
    pip_install = ("pip", "install", "--python", folder)
    if end == "newest":
        uv(*pip_install, *PRODUCT, "--group", "test-tools")
    else:
        uv(*pip_install, "--resolution", "lowest-direct", *PRODUCT, OLDEST_HIREDIS)
        # The tools may be recent, but must not raise any of those versions.
        pins = folder / "pins.txt"
        pins.write_text(uv("pip", "freeze", "--python", folder, "--exclude-editable"))
        uv(*pip_install, "--constraints", pins, "--group", "test-tools")
    return folder / "bin/python"


def uv(*arguments: object) -> str:
    command = [find_uv_bin(), *map(str, arguments)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout


def pytest_arguments(end: str) -> list[str]:
    selected = []
    for entry in SHORT_SUITE:
        files = sorted(ROOT.glob(f"tests/{entry}")) if "*" in entry else [ROOT / "tests" / entry]
        selected += map(str, files)
    unwanted = " or ".join(["test_mypy", *LEFT_OUT[end]])  # mypy is not installed there.
    return [*selected, "-k", f"not ({unwanted})", *(f"-W{each}" for each in IGNORED_WARNINGS[end])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--only", choices=PYTHONS, help="run at this end alone")
    parser.add_argument("--python", type=Path, help="use this interpreter instead")
    options, for_pytest = parser.parse_known_args()
    failed = []
    for end in [options.only] if options.only else PYTHONS:
        python = prepare(end, options.python or find_python(end))
        packages = uv("pip", "freeze", "--python", python, "--exclude-editable").split()
        print(f"The {end} versions:", *packages, flush=True)
        if subprocess.call([python, "-m", "pytest", *pytest_arguments(end), *for_pytest], cwd=ROOT):
            failed.append(end)
    if failed:
        sys.exit(f"The short suite failed on the {' and the '.join(failed)} versions.")


if __name__ == "__main__":
    main()
