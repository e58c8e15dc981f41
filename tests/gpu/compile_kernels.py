"""Takes each kernel through numba-cuda to machine code, and up to the driver's launch call.

The simulator types nothing, so this finds what it cannot. Only the driver is a mock.
"""

from unittest import mock

from numba import cuda
from numba.cuda import dispatcher
from numba.cuda.cudadrv import devices

from argrad._runtime.cuda import driver
from argrad._runtime.cuda.batch import Launch, Sizes
from argrad.solvers.graph import assignment, paths, terrain
from argrad.solvers.knapsack import enumeration
from argrad.solvers.sorting import top_k
from argrad.solvers.tsp import held_karp

KERNELS = (
    *(paths.grid_path, paths.acyclic_path, terrain.terrain_path, top_k.least_k),
    *(enumeration.best_listed, assignment.assignment, held_karp.held_karp),
)
MAY_FUSE = (enumeration.best_listed,)  # it multiplies by 0 and 1 only
STREAM, ADDRESSES = 0x5500, [2**46 + 256 * place for place in range(6)]


def mock_the_driver():
    context = mock.MagicMock()
    context.device.compute_capability = (8, 0)
    context.create_external_stream = lambda at: cuda.cudadrv.driver.Stream(at, external=True)
    devices.get_context = lambda: context
    dispatcher.get_current_device = lambda: context.device
    cuda.gpus, cuda.external_stream = mock.MagicMock(), context.create_external_stream
    dispatcher.launch, dispatcher.LaunchConfig = mock.Mock(), dict
    return context


def check(function, context):
    context.device.id = function
    driver.start(Launch(function, Sizes(9, 8, 7, 6, 5, 4), 33, 4, True), 1, STREAM, ADDRESSES)
    cuda.gpus.__getitem__.assert_called_with(1)
    stream, config, _, *arguments = dispatcher.launch.call_args.args
    assert int(stream.handle) == STREAM
    assert (config["grid"], config["block"]) == ((128, 1, 1), (32, 1, 1))
    assert [x.value for x in arguments] == [*ADDRESSES, 9, 8, 7, 6, 5, 4, 33, 4, 1, 37, 33]
    assert context.create_module_image.call_args.args[0].code.startswith(b"\x7fELF")
    (ptx,) = driver._compiled(function).inspect_asm().values()
    assert ".extern" not in ptx  # such as an allocator
    return ptx


if __name__ == "__main__":
    context = mock_the_driver()
    for function in KERNELS:
        # A fused product skips a rounding, and so can break a tie in another way than the CPU.
        assert "fma." not in check(function, context) or function in MAY_FUSE, function
