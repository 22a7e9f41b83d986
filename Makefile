PYTHON ?= python3
BIN := .venv/bin
LINUX := $(filter Linux,$(shell uname -s))
XVFB := $(if $(LINUX),xvfb-run -a -s "-screen 0 1600x1000x24")

# Only what is imported gets compiled, and that only once.
unexport PYTHONDONTWRITEBYTECODE

MAKEFLAGS += --jobs=2

.PHONY: demo test lint pytest system

demo: .venv/installed $(if $(DISPLAY)$(WAYLAND_DISPLAY),system)
	$(BIN)/fewshot demo

test: lint pytest

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

pytest: .venv/installed system
	OMP_NUM_THREADS=1 $(XVFB) $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --editable ".[qt,test]"
	touch $@

system:
	$(if $(LINUX),sh scripts/system-packages.sh)
