PYTHON ?= python3
# `make run` uses the machine's default Python. The checks use the version in .python-version,
# because LiteRT and ONNX Runtime have no build for a later one.
RUN_BIN := .venv-run/bin
BIN := .venv/bin

.PHONY: run test test-slow test-install fuzz lint bench

run: .venv-run/.installed
	$(RUN_BIN)/neurun-viz $(if $(MODEL),"$(MODEL)")

test: .venv/.dev
	$(BIN)/pytest -q -n auto

test-slow: .venv/.dev
	$(BIN)/pytest -q -n auto -m slow

# ROUTE picks one of wheel, sdist, git_url and oldest_dependencies.
test-install: .venv/.dev
	$(BIN)/pytest -q -m slow tests/test_installation.py -k "$(ROUTE)"

fuzz: .venv/.dev
	$(BIN)/python -m tests.safety.campaign $(FUZZ)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# For instance: make bench ARGS="tflite launch --write"
bench: .venv/.dev .venv/.bench
	$(BIN)/python -m benchmarks $(ARGS)

# Outside the clone, so that pyenv does not apply .python-version.
.venv-run/pyvenv.cfg:
	cd / && $(PYTHON) -m venv "$(CURDIR)/.venv-run"

# pip writes no bytecode for an editable install, and without it every launch compiles the sources.
.venv-run/.installed: pyproject.toml | .venv-run/pyvenv.cfg
	$(RUN_BIN)/pip install -q -e .
	$(RUN_BIN)/python -m compileall -q neurun_viz
	touch $@

$(RUN_BIN)/uv: | .venv-run/pyvenv.cfg
	$(RUN_BIN)/pip install -q uv

# uv finds or downloads the interpreter. pip installs the packages, so that the user's index settings apply.
.venv/pyvenv.cfg: .python-version | $(RUN_BIN)/uv
	$(RUN_BIN)/uv run -q --no-project --isolated python -m venv --clear .venv

.venv/.%: pyproject.toml .venv/pyvenv.cfg
	$(BIN)/pip install -q -e '.[$*]'
	$(BIN)/python -m compileall -q neurun_viz
	touch $@
