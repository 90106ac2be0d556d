"""Downloads Celery's source, and compares the tests that pass on each worker."""

import argparse
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from xml.etree import ElementTree

import celery

from tests.servers import Postgres, Redis
from tests.servers.ports import HOST

ROOT = Path(__file__).parents[3]
FILES = ["t/integration/test_tasks.py", "t/integration/test_canvas.py"]
STORES = {"redis": Redis, "postgres": Postgres}
LEAST_SHARE = 0.95


def download(folder: Path) -> Path:
    """The source of the installed release, of which only the tests are unpacked."""
    flags = "--quiet", "--no-deps", "--no-binary", "celery", "--dest", folder
    wanted = f"celery=={celery.__version__}"
    subprocess.check_call([sys.executable, "-m", "pip", "download", *flags, wanted])
    with tarfile.open(next(folder.glob("*.tar.gz"))) as archive:
        kept = [
            each for each in archive if each.name.split("/")[1:2] in (["t"], ["pyproject.toml"])
        ]
        archive.extractall(folder, kept, filter="data")
    return folder / f"celery-{celery.__version__}"


def passing(source: Path, title: str, env: dict[str, str], flags: list[str]) -> set[str]:
    """Results are kept in a Redis of their own. It is also the broker, unless `env` has one."""
    print(f"\n{title}", flush=True)
    report = source / "report.xml"
    report.unlink(missing_ok=True)
    with Redis() as results:
        own = {k: v for k, v in os.environ.items() if not k.startswith(("QUEUE_", "CELERY_"))}
        own |= {"TEST_BROKER": results.url, "TEST_BACKEND": results.url}
        own |= {"REDIS_HOST": HOST, "REDIS_PORT": str(results.port), "PYTHONPATH": str(ROOT)}
        command = [
            sys.executable,
            "-m",
            "pytest",
            *FILES,
            "-q",
            "--tb=no",
            "-rN",
            f"--junitxml={report}",
        ]
        subprocess.call(
            [*command, "-p", f"{__package__}.plugin", *flags], cwd=source, env=own | env
        )
    cases = ElementTree.parse(report).iter("testcase")
    outcomes = [(f"{each.get('classname')}::{each.get('name')}", len(each)) for each in cases]
    return {name for name, _ in outcomes} - {name for name, problems in outcomes if problems}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--store", action="append", choices=STORES, help="default: both")
    options, flags = parser.parse_known_args()
    lines, shares = [], []
    with tempfile.TemporaryDirectory() as folder:
        source = download(Path(folder))
        expected = passing(source, "Celery's worker", {}, flags)
        if not expected:
            sys.exit("No test passes on Celery's own worker. Add --tb=short to see why.")
        for store in options.store or STORES:
            with STORES[store]() as server:
                env = server.env | {"TEST_BROKER": "queuekit://"}
                missed = expected - passing(source, f"queuekit on {store}", env, flags)
            shares.append(1 - len(missed) / len(expected))
            lines += [f"{store}: {len(expected - missed)} of {len(expected)} ({shares[-1]:.1%})"]
            lines += [f"  {name}" for name in sorted(missed)]
    print(f"\nOf the tests that pass on Celery {celery.__version__}'s worker:", *lines, sep="\n")
    sys.exit(min(shares) < LEAST_SHARE)


main()
