"""The CPU's kernels on a CUDA device, with one thread for each instance.

`batch` plans a launch, and needs no numba-cuda. `source` and `driver` import it.
"""
