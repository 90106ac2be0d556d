PYTHON ?= python3
PYTEST_WORKERS ?= 4
PYTEST_FLAGS ?=

# Tests and benchmarks start hundreds of interpreters, which should not compile everything afresh.
unexport PYTHONDONTWRITEBYTECODE

BIN := .venv/bin
READY := .venv/.ready

.PHONY: demo test test-all test-celery test-matrix lint bench setup

demo: $(READY)
	$(BIN)/python examples/demo/run.py

test: $(READY)
	$(BIN)/pytest -n $(PYTEST_WORKERS) $(or $(PYTEST_FLAGS),--quick)

test-all: $(READY)
	$(BIN)/python -m tests.servers.install
	$(BIN)/pytest -n $(PYTEST_WORKERS) --servers=all $(PYTEST_FLAGS)

test-celery: $(READY)
	$(BIN)/python -m tests.celery.upstream

test-matrix: $(READY)
	$(BIN)/python -m tests.matrix -n $(PYTEST_WORKERS) $(PYTEST_FLAGS)

lint: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(READY)
	$(BIN)/python -m benchmarks --write

setup: $(READY)

$(READY): pyproject.toml queuekit_redis/pyproject.toml queuekit_sql/pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python .venv \
		-e . -e queuekit_redis -e 'queuekit_sql[postgres,mysql]' --group dev
	@touch $@

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("queuekit needs Python 3.11 or later: try make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv
