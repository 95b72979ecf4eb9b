PYTHON ?= python3
PYTEST := OMP_NUM_THREADS=1 .venv/bin/python -m pytest -n 2 --dist worksteal
READY := .venv/.ready
CONSTRAINTS ?= constraints.txt

.PHONY: train test quick gpu lint

train: $(READY)  ## Train on GlyphLab. Add options with ARGS="--config configs/digits.yaml".
	.venv/bin/python scripts/train.py $(ARGS)

test: $(READY)  ## Run every test, the engine's too.
	$(PYTEST) $(ARGS)

quick: $(READY)  ## Run your tests: those in tests/ itself. They need no network.
	$(PYTEST) tests/test_*.py $(ARGS)

gpu: $(READY)  ## Run the tests that need a GPU, and then time training on it, on made-up photos.
	.venv/bin/python -m pytest tests/engine/test_gpu.py $(ARGS)
	.venv/bin/python scripts/benchmark.py --only gpu --turns 5

lint: $(READY)  ## Check style and types.
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

$(READY): pyproject.toml $(CONSTRAINTS)
	test -x .venv/bin/python || $(PYTHON) -m venv .venv
	.venv/bin/python -m pip install $(addprefix --constraint ,$(CONSTRAINTS)) --no-compile --editable ".[dev]"
	touch $@
