PYTHON ?= python3
BIN := .venv/bin
BUILD_INPUTS := pyproject.toml setup.py $(wildcard csrc/* fastrl/*.pxd fastrl/_core/*.pxd fastrl/_core/*.h)

.PHONY: demo test lint bench

demo: .venv/installed-plot
	$(BIN)/python examples/quickstart.py

test: .venv/installed-test
	$(BIN)/python -m pytest

lint: .venv/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# These two variables pin OpenBLAS to older kernels, which would slow the baselines.
bench: .venv/installed-bench
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python -m pytest bench --benchmark-quiet $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed-%: $(BUILD_INPUTS) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
