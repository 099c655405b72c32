PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo docs test test-frameworks test-lowest test-processors lint wheel-check

demo: $(VENV)/has-core
	$(BIN)/batchline demo

test: $(VENV)/has-test
	$(BIN)/pytest --numprocesses=auto --maxprocesses=4 -ra

# Adds PyTorch, JAX, Keras, Lightning and Ray, whose tests `make test` skips while they are absent.
test-frameworks: $(VENV)/has-test-frameworks

# The same tests, without the frameworks, on the lowest version of each dependency that pyproject.toml allows.
test-lowest:
	$(PYTHON) -m venv $(VENV)-lowest
	$(PYTHON) .ci/lowest > $(VENV)-lowest/constraints.txt
	$(VENV)-lowest/bin/pip install --quiet --constraint $(VENV)-lowest/constraints.txt --editable ".[test]"
	$(VENV)-lowest/bin/pytest --numprocesses=auto --maxprocesses=4

# The JPEG kernel's tests, compiled for x86 processors that have narrower vectors than this one may.
test-processors: $(VENV)/has-test
	NUMBA_CPU_NAME=generic NUMBA_CPU_FEATURES= $(BIN)/pytest tests/codecs/image/jpeg/test_kernel.py
	NUMBA_CPU_NAME=haswell NUMBA_CPU_FEATURES=+avx2,+bmi2 $(BIN)/pytest tests/codecs/image/jpeg/test_kernel.py

# The manual as a site, in build/site. A broken link or anchor fails it.
docs: $(VENV)/has-docs
	$(BIN)/python -m docsite

lint: $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# Installs a built wheel away from the checkout, and runs the demo there.
wheel-check: $(VENV)/has-lint
	scratch=$$(mktemp -d) && trap 'rm -rf "$$scratch"' EXIT \
	&& $(BIN)/python -m build --wheel --outdir "$$scratch" \
	&& $(PYTHON) -m venv "$$scratch/venv" && cd "$$scratch" \
	&& venv/bin/pip install --quiet ./*.whl && BATCHLINE_CACHE=cache venv/bin/batchline demo

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-core: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@
