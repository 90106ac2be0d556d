import re
import shlex
import shutil
from pathlib import Path

from tests.support import wait_until

EXAMPLE = Path(__file__).parents[2] / "examples" / "document_pipeline"


def test_the_pipeline_pays_once_and_publishes_after_the_review(make_project):
    project, readme = make_project(), (EXAMPLE / "README.md").read_text()
    left_by_a_run = shutil.ignore_patterns("*.db*", "__pycache__", "published")
    shutil.copytree(EXAMPLE, project.path, ignore=left_by_a_run, dirs_exist_ok=True)
    asked, reported = re.findall(r"```text\n(.*)\n", readme)
    id = project.run("pipeline.py", "contract").stdout.strip()

    first = project.worker("--processes", 1, "--quiet")
    first.wait_for_output(asked, 60)
    wait_until(lambda: "reviewed:contract" in project.cli("show", id).stdout)
    assert first.stop() == 0
    assert first.output.count("paid: ") == 5

    project.cli(*shlex.split(re.search(r"queuekit (emit .*)", readme)[1]))
    second = project.worker("--processes", 1, "--quiet")
    second.wait_for_output(reported, 60)
    assert second.stop() == 0
    assert "paid: " not in second.output
    assert "Please review" not in second.output
    assert (project.path / "published/contract.txt").read_text().count("OF CONTRACT") == 3
