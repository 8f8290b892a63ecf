PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-parity lint

demo: $(VENV)/.base
	sh scripts/demo.sh $(BIN)/python

test: $(VENV)/.dev
	$(BIN)/pytest --numprocesses=2 --dist=worksteal

test-parity: $(VENV)/.parity
	$(BIN)/pytest --numprocesses=2 --dist=worksteal --parity tests/parity

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet -e .
	touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet -e '.[dev]'
	touch $@

# pyiqa is the reference for one network, which needs none of its many dependencies.
$(VENV)/.parity: $(VENV)/.dev
	$(BIN)/pip install --quiet -e '.[parity]'
	$(BIN)/pip install --quiet --no-deps pyiqa==0.1.16
	touch $@
