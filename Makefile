# The version in .python-version where it is installed.
PINNED_PYTHON := python$(shell cat .python-version)
PYTHON ?= $(shell $(PINNED_PYTHON) --version >/dev/null 2>&1 && echo $(PINNED_PYTHON) || echo python3)
VENV ?= .venv
BIN := $(VENV)/bin
# The install compiles no bytecode, so without a cache every process would compile torch again.
unexport PYTHONDONTWRITEBYTECODE
# Two workers, with a thread each.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile

.PHONY: demo test test-quick lint install

demo: install
	$(BIN)/vasr demo --out demo

test: install
	$(PYTEST)

test-quick: install
	$(PYTEST) -m "not slow"

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: $(VENV)/installed

$(VENV)/installed: pyproject.toml .python-version
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --no-compile --editable ".[dev]"
	touch $@
