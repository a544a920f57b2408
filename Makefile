PYTHON ?= python3
BIN := .venv/bin
READY := .venv/ready

.PHONY: demo test test-slow benchmark lint lock

demo: $(READY)
	$(BIN)/factflow run

test: $(READY) lint
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

test-slow: $(READY)
	$(BIN)/pytest -m slow

DATA ?= data
benchmark: $(READY)
	$(BIN)/python -m benchmarks --counterfact $(DATA)/counterfact/multi_counterfact.json.gz --corpus $(DATA)/wikipedia/enwiki.txt.gz

lint: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

$(READY): requirements.lock pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "factflow needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --requirement requirements.lock
	$(BIN)/pip install --quiet --no-deps --no-build-isolation --editable .
	touch $@

# Pins what .venv holds. Torch's build (+cpu) and its GPU libraries are left to each machine.
lock:
	$(BIN)/pip freeze --exclude-editable | grep -viE '^(nvidia|cuda|triton)' | sed 's/+.*//' > requirements.lock
