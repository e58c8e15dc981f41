"""What solvers run on: Numba, SIMD, memory, threads, batches, executors, checkpoints and files."""
