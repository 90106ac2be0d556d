import pytest

from tests.chaos import results
from tests.chaos.run import run

SEEDS = {"redis": 24, "cluster": 6, "postgres": 22, "mariadb": 28, "sqlite": 7}
"""Each of these kills a supervisor, and the other faults differ from store to store."""


@pytest.mark.stores(*SEEDS)
def test_a_short_run_accounts_for_every_job(store_name, tmp_path):
    result = run(store_name, jobs=600, fault_count=4, seed=SEEDS[store_name], folder=tmp_path)
    assert not result.verdict.problems, results.describe(result)
    assert result.verdict.records.total() > result.verdict.accepted >= 600
    assert "kill supervisor" in {fault.kind for fault in result.faults}


@pytest.mark.stores(*SEEDS)
@pytest.mark.thorough(*SEEDS)
def test_a_run_with_every_kind_of_fault_accounts_for_every_job(store_name, tmp_path):
    result = run(store_name, jobs=4000, fault_count=12, seed=1, folder=tmp_path)
    assert not result.verdict.problems, results.describe(result)
    assert result.verdict.accepted >= 4000
    kinds = {"sqlite": 5, "cluster": 7}.get(store_name, 9)
    assert len({fault.kind for fault in result.faults}) == kinds


@pytest.mark.stores("redis")
def test_a_backend_that_loses_jobs_is_caught(store_name, tmp_path):
    verdict = run(store_name, 1000, 0, 1, tmp_path, names=["plain"], flaw="lose").verdict
    assert verdict.lost > 0
    assert sum("was lost" in problem for problem in verdict.problems) == verdict.lost


@pytest.mark.stores("redis")
def test_a_backend_that_repeats_jobs_is_caught_and_reported(store_name, tmp_path):
    result = run(store_name, 1000, 0, 1, tmp_path, names=["plain"], flaw="repeat")
    assert result.verdict.unexplained > 0
    assert result.verdict.lost == result.verdict.duplicates.total() == 0
    assert "No fault explains" in results.describe(result)

    page = tmp_path / "chaos.md"
    page.write_text(results.PAGE.read_text())
    for store, seed in ("one", 1), ("two", 2), ("one", 3):
        results.write(page, store, seed, result)
    added = [row for row in page.read_text().splitlines() if row not in results.PAGE.read_text()]
    cells = [row.split(" | ") for row in added]
    assert [(row[0], row[7], row[9]) for row in cells] == [
        ("| `one`", "failed", "3"),
        ("| `two`", "failed", "2"),
    ]
