# Each target sets up what it needs in .venv, at the versions in constraints.txt.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt

.PHONY: demo test bench

demo: .venv/core.done
	$(BIN)/argrad demo

test: .venv/test.done
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	OMP_NUM_THREADS=1 $(BIN)/pytest --quiet --numprocesses 2 $(ARGS)

bench: .venv/peers.done
	$(BIN)/python -m benchmarks $(ARGS)

.venv/core.done: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) "pip>=25.1"
	$(INSTALL) --editable .
	touch $@

.venv/test.done .venv/bench.done: .venv/%.done: .venv/core.done
	$(INSTALL) --editable ".[all]" --group $*
	touch $@

# qpth asks for an old NumPy. torchsort compiles against torch, and must not find nvcc.
.venv/peers.done: .venv/bench.done
	PATH=/usr/bin:/bin $(INSTALL) --no-deps --no-build-isolation qpth torchsort
	touch $@
