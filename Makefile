PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest --numprocesses=auto --maxprocesses=4 --dist=loadfile
BUILD_INPUTS := pyproject.toml setup.py $(wildcard csrc/* fastrl/_core/*.pxd fastrl/kernels/*.pxd)

.PHONY: demo test lint bench api test-bounds test-asan

demo: .venv/installed-plot
	$(BIN)/python examples/quickstart.py

test: .venv/installed-test
	$(PYTEST) $(ARGS)

lint: .venv/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# These two variables pin OpenBLAS to older kernels, which would slow the baselines.
bench: .venv/installed-bench
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/pytest bench --benchmark-quiet $(ARGS)

api: .venv/installed-test
	$(BIN)/python docs/build_api.py

# Each checked build is of a copy of the package, which leaves the installed one alone.
test-bounds: BUILD_ENV := FASTRL_BOUNDSCHECK=1
test-bounds: TEST_ENV := NUMBA_BOUNDSCHECK=1
test-asan: BUILD_ENV := CFLAGS="-fsanitize=address -fno-omit-frame-pointer" LDFLAGS=-fsanitize=address
test-asan: TEST_ENV = LD_PRELOAD="$(shell $(CC) -print-file-name=libasan.so) $(shell $(CC) -print-file-name=libstdc++.so)" \
	ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 PYTHONMALLOC=malloc
test-bounds test-asan: .venv/installed-test
	rm -rf build/$@ && mkdir -p build/$@
	cp -R csrc fastrl LICENSE pyproject.toml README.md setup.py build/$@
	cd build/$@ && $(BUILD_ENV) ../../$(BIN)/python setup.py --quiet build_ext --inplace --force
	$(TEST_ENV) PYTHONSAFEPATH=1 PYTHONPATH=$(CURDIR)/build/$@ $(PYTEST) $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed-%: $(BUILD_INPUTS) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
