"""The real compiler, which needs NVIDIA's libraries but no GPU."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from cuda import pathfinder

pytestmark = [pytest.mark.slow, pytest.mark.gpu]


def test_every_kernel_compiles_to_machine_code_with_the_cpus_rounding():
    try:
        for library in ("nvrtc", "nvvm", "nvJitLink"):
            pathfinder.load_nvidia_dynamic_lib(library)
    except pathfinder.DynamicLibNotFoundError:
        pytest.skip('needs pip install "numba-cuda[cu13]"')
    script = Path(__file__).with_name("compile_kernels.py")
    environment = os.environ | {"NUMBA_ENABLE_CUDASIM": "0"}
    subprocess.run([sys.executable, script], env=environment, check=True, timeout=400)
