# Each target sets up what it needs in .venv, at the versions in constraints.txt.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt

# The GPU's targets have an environment of their own, with the CUDA 13 builds of torch and JAX.
GPU := NUMBA_ENABLE_CUDASIM=0 XLA_PYTHON_CLIENT_PREALLOCATE=false .venv/gpu/bin/python

.PHONY: demo test bench test-gpu bench-gpu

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

test-gpu: .venv/gpu.done
	$(GPU) -m pytest --quiet tests/gpu $(ARGS)

bench-gpu: .venv/gpu.done
	$(GPU) -m benchmarks.gpu

.venv/gpu.done: pyproject.toml constraints.txt
	nvidia-smi --list-gpus
	$(PYTHON) -m venv .venv/gpu
	$(GPU) -m pip install --quiet --constraint constraints.txt --editable ".[torch,cuda]" \
		"jax[cuda13]" hypothesis ott-jax pot pytest
	touch $@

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
