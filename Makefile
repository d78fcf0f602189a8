# uv looks for these Pythons, and downloads one that it does not find. torch_xla has no build for 3.14.
PYTHON ?= $(file < .python-version)
XLA_PYTHON ?= 3.13
UV := .uv/bin/uv
# The tests start hundreds of processes, each of which would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: setup setup-xla demo test test-slow test-xla lint

setup: .venv/.installed

setup-xla: .venv-xla/.installed

demo: setup
	.venv/bin/pairloom demo

test: setup
	OMP_NUM_THREADS=1 .venv/bin/pytest --numprocesses auto --maxprocesses 4 --dist loadfile -m "not slow"

test-slow: setup
	OMP_NUM_THREADS=1 .venv/bin/pytest -m slow

test-xla: setup-xla
	OMP_NUM_THREADS=1 .venv-xla/bin/pytest --numprocesses 2 tests/trainer/distributed/test_xla*.py

lint: setup
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy
	.venv/bin/lint-imports

$(UV):
	python3 -m venv .uv
	.uv/bin/pip install --quiet 'uv>=0.14,<0.15'

.venv/.installed: pyproject.toml uv.lock | $(UV)
	$(UV) sync --locked --all-extras --python $(PYTHON)
	touch $@

.venv-xla/.installed: pyproject.toml uv.lock | $(UV)
	UV_PROJECT_ENVIRONMENT=.venv-xla $(UV) sync --locked --all-extras --python $(XLA_PYTHON)
	touch $@
