import re
from pathlib import Path

DEMO = Path(__file__).parents[1] / "examples" / "demo"


def test_the_demo_runs_twice_and_leaves_nothing(make_project, tmp_path):
    project = make_project({"TMPDIR": str(tmp_path), "DATABASE_URL": "sqlite:///real.db"})
    before = {*project.path.rglob("*"), *DEMO.rglob("*")}
    for _ in range(2):
        done = project.run(DEMO / "run.py")
        _, _, waiting, worked, left, failed = re.split(r"\n\d\. ", done.stdout)
        assert "queuekit.db" in done.stderr
        assert re.findall(r"Receipt for order (\d)", worked) == ["1", "2", "3"]
        assert "Charged order 1 on attempt 2" in worked
        assert counts(waiting) == {"default": "2 0 0 0", "mail": "3 1 0 0"}
        assert counts(left) == {"default": "0 0 0 1", "mail": "0 1 0 0"}
        assert failed.count("order 2 has no address") == 1
        assert {*project.path.rglob("*"), *DEMO.rglob("*"), *tmp_path.iterdir()} == before


def counts(table):
    """Ready, delayed, running and failed, by queue."""
    rows = re.findall(r"^\W*(default|mail)((?:\W+\d+){4})", table, re.MULTILINE)
    return {queue: " ".join(re.findall(r"\d+", numbers)) for queue, numbers in rows}
