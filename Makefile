PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-slurm lint

$(BIN)/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

demo: $(BIN)/.installed
	$(BIN)/distkern demo

test: $(BIN)/.installed
	$(BIN)/pytest

# Needs Debian and root: it fetches Slurm's packages, and runs them in namespaces of their own.
test-slurm: $(BIN)/.installed
	tests/cluster/with_slurm.sh $(BIN)/pytest tests/cluster/on_slurm.py

lint: $(BIN)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
