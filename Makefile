PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: install run test lint constraints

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
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Pins what is installed now. Torch's build tag is dropped, so that any build of it will do.
constraints:
	$(BIN)/pip list --format freeze --exclude-editable --exclude pip | sed 's/+.*//' > constraints.txt
