"""Downloads Celery's source, and compares the tests that pass on each worker."""

import argparse
import os
import subprocess
import sys
import tarfile
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from xml.etree import ElementTree

import celery

from tests.servers import Postgres, Redis
from tests.servers.ports import HOST

ROOT = Path(__file__).parents[3]
FILES = ["t/integration/test_tasks.py", "t/integration/test_canvas.py"]
STORES = {"redis": Redis, "postgres": Postgres}
LOGS = Path(sys.prefix, "celery-tests")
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
    report = source / f"{title}.xml"
    with Redis() as results:
        own = {k: v for k, v in os.environ.items() if not k.startswith(("QUEUE_", "CELERY_"))}
        own |= {"TEST_BROKER": results.url, "TEST_BACKEND": results.url}
        own |= {"REDIS_HOST": HOST, "REDIS_PORT": str(results.port), "PYTHONPATH": str(ROOT)}
        command = [sys.executable, "-m", "pytest", *FILES, f"--junitxml={report}"]
        command += "-q", "--tb=short", "--disable-warnings"
        with (LOGS / f"{title}.log").open("w") as log:
            command += "-p", f"{__package__}.plugin", *flags
            subprocess.call(command, cwd=source, env=own | env, stdout=log, stderr=log)
    cases = ElementTree.parse(report).iter("testcase")
    outcomes = [(f"{each.get('classname')}::{each.get('name')}", len(each)) for each in cases]
    return {name for name, _ in outcomes} - {name for name, problems in outcomes if problems}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--store", action="append", choices=STORES, help="default: both")
    options, flags = parser.parse_known_args()
    LOGS.mkdir(exist_ok=True)
    print(f"This takes about 20 minutes. The logs are in {LOGS}.", flush=True)
    with ExitStack() as stack:
        source = download(Path(stack.enter_context(tempfile.TemporaryDirectory())))
        envs = {"celery": {}}
        for store in options.store or STORES:
            envs[store] = stack.enter_context(STORES[store]()).env | {"TEST_BROKER": "queuekit://"}
        with ThreadPoolExecutor() as pool:  # The tests spend their time in waiting.
            runs = {name: pool.submit(passing, source, name, envs[name], flags) for name in envs}
    if not (expected := runs.pop("celery").result()):
        sys.exit("No test passes on Celery's own worker.")
    lines, shares = [], []
    for store, run in runs.items():
        missed = expected - run.result()
        shares.append(1 - len(missed) / len(expected))
        lines += [f"{store}: {len(expected - missed)} of {len(expected)} ({shares[-1]:.1%})"]
        lines += [f"  {name}" for name in sorted(missed)]
    print(f"\nOf the tests that pass on Celery {celery.__version__}'s worker:", *lines, sep="\n")
    sys.exit(min(shares) < LEAST_SHARE)


main()
