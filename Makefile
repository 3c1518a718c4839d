PYTHON ?= python3
PORT ?= 8000
BIN := .venv/bin
PEERS := benchmarks/.peers
INSTALL := -m pip install --quiet --no-compile --disable-pip-version-check --constraint constraints.txt

# Modules are compiled at their first import. Unless that is kept, every process compiles torch anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test lint docs examples bench

run: .venv/.product
	@exec $(BIN)/worldlab up --port $(PORT)

# With more processes than cores, a worker of the fault tests can lose its lease of three seconds.
test: .venv/.tools
	$(BIN)/pytest -n 2 --dist worksteal $(ARGS)

lint: .venv/.tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.product
	$(BIN)/python -m app.kinds_page > docs/kinds.md

examples: .venv/.product
	$(BIN)/python -m app.commands.renew_examples $(NAMES)

bench: .venv/.product $(if $(filter inference lora hybrid_%,$(NAME)),$(PEERS)/.installed)
	$(BIN)/python -m benchmarks "$(NAME)"

.venv/.product: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Needs Python 3.11 or newer: make PYTHON=python3.11")'
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python $(INSTALL) --editable .
	@touch $@

.venv/.tools: .venv/.product
	$(BIN)/python $(INSTALL) --editable '.[dev,quantization,s3]'
	@touch $@

$(PEERS)/.installed: benchmarks/peers.txt constraints.txt
	test -x $(PEERS)/bin/python || $(PYTHON) -m venv $(PEERS)
	grep -E '^(torch|transformers|peft|accelerate)==' constraints.txt > $(PEERS)/shared.txt
	$(PEERS)/bin/python -m pip install --quiet --constraint $(PEERS)/shared.txt --requirement $<
	@touch $@
