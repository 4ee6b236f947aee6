# `make demo` and `make test` need only Python 3.11 or later and a C compiler: the rest goes into .venv.

PYTHON ?= python3
EXAMPLE := examples/fashion_mnist
C_FILES := $(shell find runtime examples benchmarks tests -name '*.[ch]')
SOURCES := pyproject.toml $(shell find runtime -type f)
export PATH := $(CURDIR)/.venv/bin:$(PATH)

.PHONY: demo docs test test-vendors lint format install clean

demo: .venv/product
	.venv/bin/bittrue deploy $(EXAMPLE)/model.onnx --calib $(EXAMPLE)/calib --eval $(EXAMPLE)/test.npz \
		--preprocess $(EXAMPLE)/recipe.toml --classes $(EXAMPLE)/classes.txt -o out/demo

test: install
	.venv/bin/pytest -n auto --maxprocesses 4 --dist worksteal -m "not slow"

# Installs the other vendors' runtimes, which are large, and tests their engines.
test-vendors: install
	tests/device/vendors.sh
	.venv/bin/pytest tests/device/test_vendors.py tests/backends

# Builds the manual into build/site. A broken link or anchor is an error.
docs: install
	.venv/bin/mkdocs build

lint: install
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/clang-format --dry-run --Werror $(C_FILES)
	.venv/bin/mypy
	.venv/bin/lint-imports

format: install
	.venv/bin/ruff check --fix .
	.venv/bin/ruff format .
	.venv/bin/clang-format -i $(C_FILES)
	.venv/bin/python tests/docs/reference.py

install: .venv/development

.venv/bin/pip:
	$(PYTHON) -m venv .venv

# Python edits show at once. A change under runtime/ installs again, which rebuilds the library.
.venv/product: $(SOURCES) | .venv/bin/pip
	.venv/bin/pip install --quiet --editable .
	touch $@

.venv/development: $(SOURCES) | .venv/bin/pip
	.venv/bin/pip install --quiet --editable '.[dev]'
	touch $@ .venv/product

clean:
	rm -rf .venv build dist out
