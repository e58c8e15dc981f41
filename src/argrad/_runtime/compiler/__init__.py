"""What `jit`, `memory` and `simd` need of Numba and LLVM."""
