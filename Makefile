PYTHON ?= python3
BIN := .venv/bin
READY := .venv/ready

.PHONY: setup lint test lock

setup: $(READY)

# The editable install also compiles the C scanner.
$(READY): pyproject.toml requirements.lock $(wildcard setup.py native/*.c native/*.h native/*.py)
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --requirement requirements.lock
	$(BIN)/pip install --quiet --no-deps --no-build-isolation --editable .
	touch $@

lint: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

test: $(READY)
	$(BIN)/pytest

lock: $(READY)
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --extra dev --no-header --no-annotate \
		--output-file requirements.lock pyproject.toml
