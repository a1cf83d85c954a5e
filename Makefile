PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
LOWEST := .venv-lowest
PYTEST := pytest --numprocesses auto --maxprocesses 4 --dist loadfile

.PHONY: install run test test-system test-lowest lint constraints

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

run: install
	$(BIN)/lightning fit --config cluster --data.path sklearn:digits --data.label target \
		--model.n_clusters 10 --registry.name digits
	$(BIN)/lightning fit --config classify --data.path sklearn:breast_cancer --data.label target \
		--data.views '{"mean": "1..10", "rest": ["* error", "worst *"]}' \
		--registry.name tumours --registry.alias champion
	$(BIN)/python examples/load_from_registry.py

test: install
	$(BIN)/$(PYTEST) -m 'not system'

# The tests that need a browser, a server, Spark or several processes.
test-system: install
	$(BIN)/$(PYTEST) -m system

# Every direct dependency at its lower bound. Torch's CUDA build makes this several GB.
$(LOWEST)/.installed: pyproject.toml
	$(PYTHON) -m venv --clear $(LOWEST)
	$(LOWEST)/bin/pip install --quiet uv
	$(LOWEST)/bin/uv pip install --python $(LOWEST) --resolution lowest-direct --editable '.[dev]'
	touch $@

test-lowest: $(LOWEST)/.installed
	$(LOWEST)/bin/$(PYTEST)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Pins what is installed now. Torch's build tag is dropped, so that any build of it will do.
constraints:
	$(BIN)/pip list --format freeze --exclude-editable --exclude pip | sed 's/+.*//' > constraints.txt
