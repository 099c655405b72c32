PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo docs test test-frameworks test-lowest test-processors lint wheel-check
.PHONY: test-platforms test-windows test-arm test-newest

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

# Slices of the tests on other systems' Pythons, which .ci/python installs. docs/platforms.md says what they need.
SLICE := -m pytest --quiet -p no:cacheprovider --timeout=1800
JPEG_LOADER := tests/codecs/image/jpeg/test_index.py::test_a_loader_gives_the_same_batches_off_cold_and_indexed

test-platforms:
	$(MAKE) --jobs=3 --keep-going --output-sync test-arm test-windows test-newest

test-windows:
	.ci/python windows $(SLICE) tests/core/test_system.py tests/cli tests/exporting/test_staging.py \
		tests/opening/test_fields.py tests/opening/test_folders.py tests/storage/test_cache.py \
		tests/storage/test_compression.py tests/formats/containers/test_writing.py tests/loader/test_saved_states.py \
		$(JPEG_LOADER)

test-arm:
	.ci/python arm $(SLICE) tests/codecs/image/jpeg/test_kernel.py tests/core/test_vectors.py \
		tests/loader/test_saved_states.py $(JPEG_LOADER)

test-newest:
	.ci/python newest $(SLICE) tests/test_public_names.py tests/core/test_system.py tests/cli \
		tests/dataset/test_dataset.py tests/formats/arrays tests/formats/containers/test_writing.py \
		tests/formats/tables/test_text_tables.py tests/storage/test_compression.py tests/storage/test_zips.py \
		tests/loader/test_loader.py tests/loader/test_saved_states.py tests/ops/functions/test_workers.py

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
