import gc
import os
import signal
import zlib
from collections import Counter

import highspy
import jax
import pytest
import torch
from hypothesis import settings
from interfaces import IS_THOROUGH, Interface

jax.config.update("jax_num_cpu_devices", 2)
jax.config.update("jax_enable_x64", True)
jax.config.update("jax_numpy_dtype_promotion", "strict")
jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_disable_most_optimizations", True)  # LLVM's; XLA's own passes still run
torch.set_num_threads(1)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def is_traced(item):
    """Whether a parameter names JAX or a transform of torch, as all but two interfaces do."""
    given = item.callspec.params.values() if hasattr(item, "callspec") else ()
    names = (x.name if isinstance(x, Interface) else x for x in given)
    return any(isinstance(x, str) and x.startswith(("jax", "torch ", "torch.")) for x in names)


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(config, items):
    traced = list(filter(is_traced, items))
    for item in traced:
        item.add_marker("slow")
    # Tracing is slow, so of a grid a fixed third runs, and `make test-transforms` runs all.
    sizes = Counter(item.function for item in traced)
    large = [item for item in traced if sizes[item.function] > 3 and not IS_THOROUGH]
    spared = {item for item in large if zlib.crc32(item.nodeid.encode()) % 3}
    config.hook.pytest_deselected(items=list(spared))
    items[:] = [item for item in items if item not in spared]
    # The longest tests go first: at the end they would leave the other workers idle.
    items.sort(key=lambda item: item.path.name != "test_install.py")


def pytest_collection_finish():
    """Spares each full collection the millions of objects of the libraries."""
    gc.freeze()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    try:
        return (yield)
    except ValueError as error:
        if not hasattr(os, "fork") and "'fork" in str(error):  # as the way to start a process
            pytest.skip("Windows has no fork")
        raise


def pytest_runtest_setup():
    """HiGHS fixes a thread's number of workers at first use, and then fails for any other."""
    highspy.Highs.resetGlobalScheduler(True)
    # Some tests send Ctrl-C. A shell's background job ignores it, and after CP-SAT it would kill.
    signal.signal(signal.SIGINT, signal.default_int_handler)
