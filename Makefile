PYTHON ?= python3
BIN := .venv/bin

.PHONY: train test test-download lint bench gpu-report install

train: .venv/installed
	$(BIN)/python train.py $(ARGS)

test: .venv/installed-dev
	$(BIN)/pytest -q -n 2 --dist worksteal $(ARGS)

test-download: .venv/installed-dev
	$(BIN)/pytest -q -m download $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed-dev
	$(BIN)/python benchmarks/throughput.py $(ARGS)

# This fetches nothing, so it uses .venv only if that is there already.
gpu-report:
	$(if $(wildcard .venv/installed-dev),$(BIN)/python,$(PYTHON)) benchmarks/gpu_report.py $(ARGS)

install: .venv/installed

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install -q -c constraints.txt -e .
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install -q -c constraints.txt -e '.[dev]'
	touch .venv/installed $@
