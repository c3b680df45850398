PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
TOOLS := $(VENV)/.tools
VERSIONS ?= --constraint constraints.txt
PIP := $(BIN)/python -m pip install --quiet --no-compile $(VERSIONS) --editable
# On every core, where pip uses one. Some packages ship files that are not meant to compile.
COMPILE := $(BIN)/python -W ignore -m compileall -qq -j0 -x '/tests/' $(VENV)/lib || true

.PHONY: install demo dry-run lint browser test test-fast test-newest pytest benchmark docs

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(PIP) .
	$(COMPILE)
	touch $@

$(TOOLS): $(INSTALLED)
	$(PIP) '.[dev]'
	$(COMPILE)
	touch $@

demo: install
	$(BIN)/freqai-ppo demo

dry-run: install
	$(BIN)/freqai-ppo demo --dry-run

lint: $(TOOLS)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# The report's tests need Chromium. Only root on Debian gets it installed; elsewhere they skip.
browser:
	@if ! command -v chromium >/dev/null && [ "$$(id -u)" = 0 ] && [ -f /etc/debian_version ]; then \
		apt-get update -qq && apt-get install -y -qq --no-install-recommends chromium >/dev/null; \
	fi

test:
	$(MAKE) --jobs 2 lint pytest

test-fast: $(TOOLS)
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m "not slow" --quiet

# Nothing is pinned here. On an older Python, pip would quietly settle for an older freqtrade.
test-newest:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 12) and \
		"The newest freqtrade needs Python 3.12 or later: make test-newest PYTHON=python3.12")'
	rm -f .venv-newest/.installed
	$(MAKE) pytest VENV=.venv-newest VERSIONS='--upgrade freqtrade'

# Under PYTHONDONTWRITEBYTECODE, each process that a test starts would compile the package again.
pytest: $(TOOLS) browser
	$(BIN)/python -m compileall -q freqai_ppo harness
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder --durations 20

benchmark: $(TOOLS)
	$(PIP) '.[benchmark]'
	$(BIN)/python -m benchmarks.speed

docs: install
	$(BIN)/python -m freqai_ppo.config.schema docs
	$(BIN)/python docs/generate.py
