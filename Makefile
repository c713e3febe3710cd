# Each target sets up what it needs, in .venv. constraints.txt holds the versions that were tested together.
PYTHON ?= python3
BIN := .venv/bin
# Tests start hundreds of processes, each of which would compile every module again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint slim bench chaos agents docs

demo: .venv/has-agents
	@$(BIN)/factbus demo

test: .venv/has-dev tests/node_modules
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal -q $(ARGS)

lint: .venv/has-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# factbus-slim, with each dependency at its floor.
slim: .venv/has-dev
	$(PYTHON) -m venv --clear .venv/slim
	sed -n 's/^    "\(.*\)>=\(.*\)",$$/\1==\2/p' slim/pyproject.toml > .venv/slim/floors.txt
	.venv/slim/bin/pip install --quiet --constraint .venv/slim/floors.txt ./slim
	$(BIN)/pytest -q tests/slim/check.py

bench: .venv/has-dev .venv/has-bench
	$(BIN)/python -m benchmarks $(ARGS)

chaos: .venv/has-dev
	$(BIN)/python -m tests.chaos $(ARGS)

agents: .venv/has-dev
	$(BIN)/python -m tests.agents $(ARGS)

docs: .venv/has-dev
	$(BIN)/python -m tools

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/has-%: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing factbus[$*] into .venv"
	@$(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt --editable '.[$*]'
	@touch $@

# Without npm, the one test that needs this says so and is skipped.
tests/node_modules: tests/package.json
	if command -v npm >/dev/null; then npm install --prefix tests --ignore-scripts --no-package-lock --no-audit --no-fund && touch $@; fi
