PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt
INSTALLED := .venv/installed
PEER := .bench/lazyslide/installed
SEAWEEDFS := .tools/seaweedfs/bin/weed

.PHONY: demo test lint test-services test-gpu test-full bench services cucim constraints

demo: $(INSTALLED)
	$(BIN)/slidelake demo

test: $(INSTALLED)
	$(BIN)/pytest -m "not full and not service"

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test-services: services
	$(BIN)/pytest -m "service and not full"

test-gpu: $(INSTALLED)
	$(BIN)/pytest -m gpu

test-full: services
	$(BIN)/pytest

bench: $(INSTALLED) $(PEER)
	$(BIN)/python -m tests.benchmarks $(ONLY)

services: $(INSTALLED) $(SEAWEEDFS)

cucim: $(INSTALLED)
	$(PIP) -e ".[cucim]"

constraints:
	{ echo "# The versions that the tests ran with. Write it again with \`make constraints\`."; \
	  $(BIN)/pip freeze --exclude-editable; } > constraints.txt

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(PIP) -e ".[dev]"
	touch $@

$(SEAWEEDFS):
	micromamba create --quiet --yes --prefix $(CURDIR)/.tools/seaweedfs --channel conda-forge seaweedfs

$(PEER):
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --disable-pip-version-check lazyslide transformers
	touch $@
