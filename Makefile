PYTHON ?= python3
PYTEST := OMP_NUM_THREADS=1 .venv/bin/python -m pytest -n 2
READY := .venv/.ready

.PHONY: train test quick lint

train: $(READY)  ## Train on GlyphLab. Add options with ARGS="--config configs/digits.yaml".
	.venv/bin/python scripts/train.py $(ARGS)

test: $(READY)  ## Run every test, the engine's too.
	$(PYTEST) $(ARGS)

quick: $(READY)  ## Run your tests: those in tests/ itself. They need no network.
	$(PYTEST) tests/test_*.py $(ARGS)

lint: $(READY)  ## Check style and types.
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

$(READY): pyproject.toml
	test -x .venv/bin/python || $(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --editable ".[dev]"
	touch $@
