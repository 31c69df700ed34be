PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test soak lint bench clean

demo: $(VENV)/.base
	$(BIN)/popetl map -c configs
	$(BIN)/popetl load -c configs
	$(BIN)/popetl exec -c configs dw ../sql_scripts

# An installed package has its bytecode; an editable one must be given it.
test: $(VENV)/.dev
	$(BIN)/python -m compileall -q popetl
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 $(ARGS)

soak: $(VENV)/.dev
	$(BIN)/python -m compileall -q popetl
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m tests.crash $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.dev $(VENV)/.bench $(VENV)/peers/bin/ingestr
	$(BIN)/python -m compileall -q popetl
	PATH="$$PATH:$(abspath $(VENV))/peers/bin" $(BIN)/python -m benchmarks $(ARGS)

$(VENV)/peers/bin/ingestr:
	$(PYTHON) -m venv $(VENV)/peers
	$(VENV)/peers/bin/python -m pip install --quiet --disable-pip-version-check ingestr==1.1.22 connectorx pymysql \
		"dlt[filesystem,parquet,postgres,sql_database,sqlalchemy]==1.31.0" pandas

clean:
	rm -rf $(VENV) build *.egg-info configs/.popetl configs/warehouse.db

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable .
	touch $@

$(VENV)/.dev $(VENV)/.bench: $(VENV)/.%: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".[$*]"
	touch $@
