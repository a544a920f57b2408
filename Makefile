VERSION := $(shell cat .python-version)
PYTHON ?= python$(VERSION)
BIN := .venv/bin
READY := .venv/ready

.PHONY: demo test test-slow test-gpu test-slurm benchmark lint reference site lock

demo: $(READY)
	$(BIN)/factflow run

# Some jobs of the tests take two threads, which would spin while they wait for the other worker's core.
test: $(READY) .venv/oldest-duckdb lint site
	OMP_NUM_THREADS=1 OMP_WAIT_POLICY=PASSIVE $(BIN)/pytest --numprocesses 2 --dist loadfile

test-slow: $(READY)
	$(BIN)/pytest -m slow

# A machine's own torch suits its driver, so nothing is installed where $(PYTHON) has what these need.
test-gpu: PYTHON = python3
test-gpu: export PYTHONPATH := src
test-gpu: export NVIDIA_TF32_OVERRIDE := 0
test-gpu:
	python=$(PYTHON); $$python -c 'import pytest, torch, transformers' 2> /dev/null || { python=$(BIN)/python; $(MAKE) $(READY); } && \
	OMP_NUM_THREADS=1 $$python -m pytest --device cuda -m '' tests/devices && \
	$$python -m benchmarks --device cuda --parts shapes --shape gpt2-xl && \
	$$python -m benchmarks --device cuda --parts shapes --shape llama-3-8b --edits 500

test-slurm: $(READY)
	$(BIN)/pip install --quiet --no-build-isolation --constraint requirements.lock --editable '.[slurm]'
	scripts/with-slurm $(BIN)/pytest -m slurm

DATA ?= data
benchmark: $(READY)
	$(BIN)/python -m benchmarks --data $(DATA) --counterfact $(DATA)/counterfact/multi_counterfact.json.gz --corpus $(DATA)/wikipedia/enwiki.txt.gz

lint: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

reference: $(READY)
	$(BIN)/python scripts/write_reference.py

# The pages keep their places, so that their links work both there and here. A broken link fails the build.
site: $(READY)
	rm -rf .site && mkdir -p .site/pages && cp -R README.md LICENSE config.yaml docs .site/pages
	$(BIN)/zensical build --strict --clean

$(READY): requirements.lock pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(not sys.version.startswith("$(VERSION).") and "The locked packages need Python $(VERSION): make PYTHON=path/to/python$(VERSION)")'
	$(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet --requirement requirements.lock
	$(BIN)/pip install --quiet --no-deps --no-build-isolation --editable .
	touch $@

# The oldest client that must read every view. It needs Python 3.12 or earlier, and its test is skipped without one.
OLD_PYTHON ?= /usr/bin/python3
.venv/oldest-duckdb: | $(READY)
	-$(BIN)/pip --python $(OLD_PYTHON) install --quiet --only-binary :all: --target $@ duckdb==1.1.0 && ln -s $(OLD_PYTHON) $@/python

# Pins what .venv holds. Torch's build (+cpu), its GPU libraries and Slurm's plugin are left to each machine.
lock:
	$(BIN)/pip freeze --exclude-editable | sed -E '/^nvidia-ml-py=/b; /^(nvidia|cuda|triton|snakemake[-_]executor)/d; s/\+.*//' > requirements.lock
