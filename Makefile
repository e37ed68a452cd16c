# Each target sets up its own environment in .venv. `make PYTHON=python3.15 ...` picks the interpreter.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: demo install test test-full lint constraints

demo: install
	$(BIN)/mmr demo

install: $(VENV)/.installed

test: $(VENV)/.installed-dev
	$(BIN)/pytest -m "not slow"

test-full: $(VENV)/.installed-dev $(VENV)/reference/.installed
	REFERENCE_PYTHON=$(VENV)/reference/bin/python $(BIN)/pytest

# PyTorch and transformers (several GB), which one slow test compares the embeddings with.
$(VENV)/reference/.installed: $(VENV)/.installed-dev
	$(BIN)/python -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet torch transformers pillow
	touch $@

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Pins every library for every platform. Needs uv.
constraints:
	uv pip compile pyproject.toml --extra dev --universal --python-version 3.15 \
		--only-binary :all: --upgrade --no-header --no-annotate --quiet --output-file constraints.txt

# The marker names the required Python, so an environment made for an older one is replaced.
$(VENV)/.python-3.15:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 15) and "This needs Python 3.15 or later: make PYTHON=python3.15")'
	$(PYTHON) -m venv --clear $(VENV)
	@touch $@

$(VENV)/.installed: pyproject.toml constraints.txt | $(VENV)/.python-3.15
	@echo "Installing into $(VENV), which takes a minute or two."
	$(INSTALL) --editable .
	@touch $@

$(VENV)/.installed-dev: pyproject.toml constraints.txt | $(VENV)/.python-3.15
	@echo "Installing into $(VENV), with the test tools, which takes a minute or two."
	$(INSTALL) --editable '.[dev]'
	@# Its own upper bounds on greenlet and ml-dtypes exclude every version with a Python 3.15 wheel.
	$(INSTALL) --no-deps tritonclient==2.76.0
	@touch $@ $(VENV)/.installed
