PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-slurm test-wheel lint bench api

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

# Installs a built wheel in a new environment, and runs the demo outside the checkout.
test-wheel:
	PYTHON=$(PYTHON) tests/wheel.sh

# For example: make bench OPTIONS="--quick --data DIR"
bench: $(BIN)/.installed
	$(BIN)/python -m benchmarks $(OPTIONS)

api: $(BIN)/.installed
	$(BIN)/python docs/make_api.py

lint: $(BIN)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
