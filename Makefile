# Every target sets up what it needs in a local virtual environment.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet
# stubtest and cython-lint run other tools by name.
export PATH := $(abspath $(BIN)):$(PATH)

.PHONY: build demo test test-integration test-versions lint docs fuzz bench clean

build: $(VENV)/.base
	$(BIN)/python setup.py --quiet build_ext --inplace

demo: build
	$(BIN)/python examples/graphsage.py

test: build $(VENV)/.test
	$(BIN)/python -m pytest --ignore tests/integration

test-integration: build $(VENV)/.test $(VENV)/.integration
	$(BIN)/python -m pytest tests/integration

test-versions:
	.ci/versions

docs: build $(VENV)/.docs
	$(BIN)/mkdocs build --strict

lint: build $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/cython-lint ndload/_core/*.pyx ndload/_core/*.pxd
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy
	$(BIN)/python -m mypy.stubtest ndload._core --allowlist .ci/stubtest-allowlist

fuzz: build $(VENV)/.test
	$(BIN)/python -m tests.fuzz $(ARGS)

bench: build $(VENV)/.test
	$(BIN)/python -m benchmarks $(ARGS)

clean:
	rm -rf $(VENV) build dist *.egg-info ndload/_core/*.so

$(VENV)/.base: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(PIP) 'pip>=25.1'
	$(PIP) --group build
	$(PIP) --no-build-isolation --editable .
	touch $@

$(VENV)/.test: $(VENV)/.base
	$(PIP) --no-build-isolation --group test --editable '.[csv,images,plot,safetensors,url]'
	touch $@

$(VENV)/.lint $(VENV)/.integration $(VENV)/.docs: $(VENV)/.%: $(VENV)/.base
	$(PIP) --group $*
	touch $@
