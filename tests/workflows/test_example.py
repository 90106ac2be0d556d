import shutil
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples" / "tenant_import"


def test_each_tenants_import_keeps_to_the_rate_and_reports(make_project):
    project = make_project()
    left_by_a_run = shutil.ignore_patterns("*.db*", "__pycache__", "contacts")
    shutil.copytree(EXAMPLE, project.path, ignore=left_by_a_run, dirs_exist_ok=True)
    project.run("imports.py", "acme", "globex", "hooli")
    worker = project.worker("--processes", 1, "--quiet")
    reports = (EXAMPLE / "README.md").read_text().split("```text\n")[1].split("```")[0]
    for line in reports.splitlines():
        worker.wait_for_output(line, 60)
    assert worker.stop() == 0
    assert worker.output.count(": import ") == 3
    written = [file.stat().st_mtime for file in project.path.glob("contacts/acme/*")]
    # These take three windows of a second. Load can delay the first, but not the second too.
    assert (len(written), max(written) - min(written) > 0.9) == (24, True)
