PYTHON ?= python3
# fast-agent, which one suite runs, needs Python 3.12 or later.
PYTHON_3_12 ?= $(shell for each in $(PYTHON) python3.12 python3.13 .clients/python/bin/python; do \
	$$each -c 'import sys; sys.exit(sys.version_info < (3, 12))' 2>/dev/null && echo $$each && break; done)
BIN := .venv/bin
PIP := pip install --quiet --disable-pip-version-check
BROKERS := 14.0.0 11.8.2 10.6.7
SOURCES := pyproject.toml $(shell find bridge broker_emulator relay_sdk -name '*.py')

.PHONY: demo test lint format bench soak test-slow test-postgres test-browser test-install test-official test-harnesses clients clean

demo: .venv/.run
	@$(BIN)/broker-emulator demo

test: .venv/.dev
	$(BIN)/pytest -n 2 -m "not official and not install and not slow and not browser and not docker and not postgres"

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/.dev
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

bench: .venv/.bench
	$(BIN)/python -m benchmarks $(PARTS)

test-slow: .venv/.dev
	$(BIN)/pytest -n 2 -m slow

# The emulator's whole suite again, and the tests of replicas, on a PostgreSQL that the tests start.
test-postgres: .venv/.dev
	$(BIN)/pytest -n 2 --postgres -m "not slow and not browser" tests/emulator tests/crewx tests/lab tests/dashboard \
		tests/sdk tests/cli/test_kill.py

soak: .venv/.bench
	$(BIN)/python -m benchmarks.soak $(SOAK)

test-browser: .venv/.dev
	$(BIN)/pytest -n 2 -m browser

# Installs from a wheel and from a git URL, outside the checkout, and updates. Needs a package index.
test-install: .venv/.dev
	$(BIN)/pytest -n 2 -m install

# Official clients default to hosted services, so they run with no inherited variables and no network but loopback.
ISOLATED := $(BIN)/python tests/official/isolated.py
test-official: .venv/.dev clients
	$(ISOLATED) $(BIN)/pytest -n 2 tests/official/test_broker.py
	$(ISOLATED) .clients/sdk-first/bin/pytest -n 2 tests/official/test_python_sdk.py tests/sdk
	$(ISOLATED) .clients/sdk-last/bin/pytest tests/official/test_python_sdk.py -k beside_our_fixtures

test-harnesses: .venv/.dev .clients/harnesses/.made .clients/fast-agent/.made
	$(ISOLATED) $(BIN)/pytest -n 2 tests/official/test_harnesses.py

clients: .clients/sdk-first/.made .clients/sdk-last/.made $(BROKERS:%=.clients/broker-%/.made)

-include docker/docker.mk

clean:
	rm -rf .venv .clients dist

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Relay Lab needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/.run: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/$(PIP) -c constraints.txt -e .
	@touch $@

.venv/.dev .venv/.bench: .venv/.%: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/$(PIP) -c constraints.txt -e '.[$*]'
	@touch $@ .venv/.run

.clients/wheel/.made: $(SOURCES) | $(BIN)/python
	rm -rf $(@D)
	$(BIN)/pip wheel --quiet --disable-pip-version-check --no-deps --wheel-dir $(@D) .
	@touch $@

# relaycast-sdk needs an older websockets than the pinned one.
.clients/constraints.txt: constraints.txt
	@mkdir -p $(@D)
	grep -v '^websockets==' $< > $@

# Our wheel and relaycast-sdk share the package name relay_sdk, so they are installed in both orders.
THEIRS = $(@D)/bin/$(PIP) -c .clients/constraints.txt relaycast-sdk==1.0.0
OURS = $(@D)/bin/$(PIP) -c .clients/constraints.txt .clients/wheel/*.whl pytest pytest-asyncio pytest-timeout pytest-xdist jsonschema hypothesis

.clients/sdk-first/.made: .clients/wheel/.made .clients/constraints.txt
	$(PYTHON) -m venv --clear $(@D)
	$(THEIRS)
	$(OURS)
	@touch $@

.clients/sdk-last/.made: .clients/wheel/.made .clients/constraints.txt
	$(PYTHON) -m venv --clear $(@D)
	$(OURS)
	$(THEIRS)
	@touch $@

.clients/broker-%/.made:
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/$(PIP) -c constraints.txt agent-relay-sdk==$* aiohttp
	@touch $@

# The real coding agents, each from its maker's wheel. fast-agent needs Python 3.12, and another agent-client-protocol.
.clients/harnesses/.made:
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/$(PIP) --no-deps openai-codex-cli-bin==0.173.0 claude-agent-sdk==0.2.205
	@touch $@

.clients/fast-agent/.made:
	$(or $(PYTHON_3_12),$(error fast-agent needs Python 3.12 or later: make PYTHON_3_12=/path/to/python)) -m venv --clear $(@D)
	$(@D)/bin/$(PIP) fast-agent-mcp==0.10.48
	@touch $@
