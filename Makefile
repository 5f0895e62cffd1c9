PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: run test test-slow test-cluster test-faults test-gpu

run: .venv/.installed
	$(BIN)/python -m platform.search search_spaces/g2net.yaml

test: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

test-slow: .venv/.installed-dev
	$(BIN)/pytest -m slow

test-cluster: .venv/.installed-dev
	$(BIN)/pytest -m cluster

test-faults: .venv/.installed-dev
	$(BIN)/pytest -m faults

test-gpu: .venv/.installed-dev
	$(BIN)/python -c 'import torch, sys; sys.exit(None if torch.cuda.is_available() else "No GPU.")'
	$(BIN)/pytest -m '' tests/test_on_gpu.py
	$(BIN)/python -m benchmarks.training_speed

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@ .venv/.installed
