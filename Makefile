# Each target sets up what it needs in .venv, at the versions in constraints.txt.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --constraint constraints.txt

# Nothing is compiled at the install, so without bytecode each process would compile torch anew.
unexport PYTHONDONTWRITEBYTECODE

# uv ignores pip's settings. This one may lead to a build of torch without gigabytes of CUDA.
PIP_FIND_LINKS ?= $(shell $(PYTHON) -m pip config get global.find-links 2>/dev/null)
ifneq ($(PIP_FIND_LINKS),)
export UV_FIND_LINKS ?= $(shell echo $(PIP_FIND_LINKS) | tr ' ' ,)
endif

# The GPU's targets have an environment of their own, with the CUDA 13 builds of torch and JAX.
GPU := NUMBA_ENABLE_CUDASIM=0 XLA_PYTHON_CLIENT_PREALLOCATE=false .venv/gpu/bin/python

.PHONY: demo docs test test-quick test-transforms lint pytest test-installs test-windows test-arm
.PHONY: test-differential test-verdicts test-bounds test-writers bench test-gpu bench-gpu

demo: .venv/core.done
	$(BIN)/argrad demo

docs: .venv/test.done
	$(BIN)/mkdocs build --strict

# The linters run beside pytest, and their output comes whole, after its.
test: .venv/test.done
	@$(MAKE) --no-print-directory lint > .venv/lint.log 2>&1 & linting=$$!; \
	$(MAKE) --no-print-directory pytest; tested=$$?; \
	wait $$linting; linted=$$?; cat .venv/lint.log; [ $$tested$$linted = 00 ]

lint: .venv/test.done
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --quiet --numprocesses 2 --dist worksteal
pytest: .venv/test.done
	$(PYTEST) $(ARGS)

test-quick: .venv/test.done
	$(PYTEST) -m "not slow" $(ARGS)

test-transforms: .venv/test.done
	ARGRAD_EVERY_TRANSFORM=1 $(PYTEST) $(ARGS)

test-installs: .venv/uv.done
	$(BIN)/python tests/installs/environments.py $(ARGS)

test-windows test-arm: test-%: .venv/uv.done
	$(BIN)/python tests/installs/emulated.py $* $(ARGS)

test-differential: .venv/test.done
	OMP_NUM_THREADS=1 PYTHONPATH=.:tests:tests/support $(BIN)/python -m differential.run $(ARGS)

test-verdicts: .venv/test.done
	OMP_NUM_THREADS=1 $(BIN)/python -m benchmarks.verdicts $(ARGS)

# An overrun ends the process, and its message shows only if pytest leaves the descriptors alone.
KERNEL_TESTS := $(addprefix tests/, solvers problems argmin relax sample layers/test_regularized.py \
	losses/test_cave.py losses/test_losses.py routing/test_search.py runtime/test_memory.py \
	runtime/test_simd.py)
test-bounds: .venv/test.done
	NUMBA_BOUNDSCHECK=1 OMP_NUM_THREADS=1 $(BIN)/pytest --quiet --capture=sys $(or $(ARGS),$(KERNEL_TESTS))

test-writers: .venv/test.done
	$(BIN)/python -m tests.writers $(ARGS)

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

.venv/uv.done: constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt uv
	touch $@

.venv/core.done: pyproject.toml .venv/uv.done
	$(INSTALL) --editable .
	touch $@

.venv/test.done .venv/bench.done: .venv/%.done: pyproject.toml .venv/uv.done
	$(INSTALL) --editable ".[all]" --group $*
	touch $@

# qpth asks for an old NumPy. torchsort compiles against torch, and must not find nvcc.
.venv/peers.done: .venv/bench.done
	PATH=/usr/bin:/bin $(BIN)/python -m pip install --quiet --constraint constraints.txt \
		--no-deps --no-build-isolation qpth torchsort
	touch $@
