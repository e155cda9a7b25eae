# Every target sets up what it needs in a local virtual environment.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet
KERNELS := $(shell find ndload/_core -name '*.pyx' -o -name '*.pxd')
# stubtest and cython-lint run other tools by name.
export PATH := $(abspath $(BIN)):$(PATH)

.PHONY: build demo test test-integration test-hosts test-stores test-versions lint docs fuzz stress bench clean

# Two steps, so that make sees that installing has just compiled the kernels.
build: $(VENV)/.base
	@$(MAKE) --silent $(VENV)/.built

demo: build
	$(BIN)/python examples/graphsage.py

test: build $(VENV)/.test
	$(BIN)/python -m pytest --ignore tests/integration

test-integration: build $(VENV)/.test $(VENV)/.integration
	$(BIN)/python -m pytest tests/integration

test-hosts: build $(VENV)/.test $(VENV)/.integration
	$(BIN)/python -m pytest -s tests/hosts/test_several_hosts.py

test-stores: build $(VENV)/.test $(VENV)/seaweedfs/bin/weed
	PATH="$(abspath $(VENV))/seaweedfs/bin:$$PATH" \
		$(BIN)/python -m pytest tests/datasets/remote/test_over_seaweedfs.py

test-versions:
	.ci/oldest-cython
	.ci/versions

docs: build $(VENV)/.docs
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

lint: build $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/cython-lint $(KERNELS)
	$(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/mypy
	$(BIN)/python -m mypy.stubtest ndload._core --mypy-config-file pyproject.toml \
		--allowlist .ci/stubtest-allowlist

fuzz: build $(VENV)/.test
	$(BIN)/python -m tests.fuzz $(ARGS)

stress: build $(VENV)/.test
	$(BIN)/python -m pytest tests/stress --full -v -s $(ARGS)

bench: build $(VENV)/.test
	$(BIN)/python -m benchmarks $(ARGS)

clean:
	rm -rf $(VENV) build dist *.egg-info
	find ndload -name '*.so' -delete

$(VENV)/.base: pyproject.toml
	@$(PYTHON) .ci/check-tools.py
	@echo "Setting up $(VENV)"
	@$(PYTHON) -m venv $(VENV)
	@$(PIP) 'pip>=26.3'
	@$(PIP) --group build
	@echo "Compiling the kernels. This takes a minute or two, once."
	@# setuptools warns of every editable install.
	@PYTHONWARNINGS=ignore $(PIP) --no-build-isolation --editable .
	@touch $@ $(VENV)/.built

$(VENV)/.built: setup.py $(KERNELS)
	@echo "Compiling the kernels that have changed"
	$(BIN)/python setup.py --quiet build_ext --inplace
	touch $@

$(VENV)/.test: $(VENV)/.base
	$(PIP) --group test
	$(BIN)/python .ci/install-optional.py
	touch $@

$(VENV)/seaweedfs/bin/weed: | $(VENV)/.base
	micromamba create --quiet --yes --prefix $(abspath $(VENV))/seaweedfs -c conda-forge seaweedfs

$(VENV)/.lint $(VENV)/.integration $(VENV)/.docs: $(VENV)/.%: $(VENV)/.base
	$(PIP) --group $*
	touch $@
