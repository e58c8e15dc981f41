"""Every function of arrays, through each interface, on a tiny, a usual and a ten-times input.

Run as `python -m benchmarks.sweep [AREA ...]`. An area is a module `sweep_AREA` whose `cases()`
yields `Case` objects. This is a survey for gaps, with a few calls for each cell; the suites of
`python -m benchmarks` give intervals. A cell has our time, and beside it the quickest peer's time
over ours in that interface, or else ours over the floor: the same call around a multiplication.
"""

import argparse
import ctypes
import gc
import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path

import jax
import numpy as np
import torch
from threadpoolctl import threadpool_limits

import argrad as ag
from benchmarks.harness import as_ratio, as_time

AREAS = ("decisions", "smooth", "jobs")
SIZES = ("tiny", "usual", "10x")
INTERFACES = ("numpy", "torch", "torch compiled", "jax", "jax jit")
_SAMPLE_SECONDS = 0.006
_TRACEABLE = ("plain", "torch", "torch's own", "multinomial")  # the peers that torch can compile


@dataclass
class Case:
    """`function` takes `arrays` of any framework, and gives one array.

    With `gradient`, torch and JAX also take the gradient of a weighted sum of that in the first
    array; NumPy calls `on_numpy`, if there is one. `peers` maps "numpy", "torch" or "jax" to named
    functions like ours. With a `tolerance`, their answers must agree with ours, after `compared`
    has taken from each what ties leave alone.
    """

    name: str
    size: str  # one of SIZES
    shape: str  # for the reader, such as "32 x 40"
    function: Callable
    arrays: tuple[np.ndarray, ...]
    gradient: bool = True
    on_numpy: Callable | None = None
    peers: dict[str, dict[str, Callable]] = field(default_factory=dict)
    interfaces: tuple[str, ...] = INTERFACES
    tolerance: float | None = None
    compared: Callable = np.asarray


def in_compiled_model(function, zero):
    """Between two operations, so that what torch cannot trace pays for the break in the graph."""

    def model(x, *rest):
        return function(x + zero, *rest) + zero

    model.__code__ = model.__code__.replace()  # or one contestant may get another's graph
    return torch.compile(model)


def through(interface, function, arrays, gradient):
    """A call without arguments, which gives the function's value."""
    if interface == "numpy":
        return lambda: function(*arrays)
    if interface.startswith("torch"):
        x, *rest = map(torch.tensor, arrays)
        x.requires_grad_(gradient)
        if interface == "torch compiled":
            function = in_compiled_model(function, x.new_zeros(()))
        y = function(x, *rest)
        weights = torch.linspace(-1, 2, y.numel(), dtype=y.dtype).view(y.shape) if gradient else 0

        def call():
            y = function(x, *rest)
            if gradient:
                torch.autograd.grad(y, x, weights)
            return y.detach()

        return call

    def both(x, *rest):
        if not gradient:
            return function(x, *rest), None
        y, pull_back = jax.vjp(lambda x: function(x, *rest), x)
        return y, pull_back(np.linspace(-1, 2, y.size, dtype=y.dtype).reshape(y.shape))

    run, given = jax.jit(both) if interface == "jax jit" else both, jax.device_put(arrays)
    return lambda: jax.block_until_ready(run(*given))[0]


def seconds(calls, clock):
    """For each, the least of five samples taken in turn, or of fewer for a slow call."""
    least, spent = dict.fromkeys(calls, np.inf), dict.fromkeys(calls, 0.0)
    for name in list(calls) * 5:
        if spent[name] < 0.3:
            began, count = clock(), 0
            while not count or clock() - began < _SAMPLE_SECONDS:
                calls[name]()
                count += 1
            spent[name] += (took := clock() - began)
            least[name] = min(least[name], took / count)
    return least


def kilobytes(name):
    return int(re.search(rf"{name}:\s+(\d+)", Path("/proc/self/status").read_text())[1])


def peak_megabytes(call):
    """How far a call raises the resident memory, on Linux."""
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = kilobytes("VmRSS")
    call()
    return max(0, kilobytes("VmHWM") - before) / 1000


def cell(case, interface, clock):
    """Its text, and the call's peak memory."""
    function = case.on_numpy if interface == "numpy" and case.on_numpy else case.function
    torch.compiler.reset()
    ours = through(interface, function, case.arrays, case.gradient)
    value, peak = ours(), peak_megabytes(ours)
    calls = {}
    for name, peer in case.peers.get(interface.split()[0], {}).items():
        if interface == "torch compiled" and name not in _TRACEABLE:
            peer = torch.compiler.disable(peer)
        call = through(interface, peer, case.arrays, case.gradient)
        answer = call()
        if case.tolerance is not None and function is case.function:
            both = case.compared(answer), case.compared(value)
            np.testing.assert_allclose(*both, *[case.tolerance] * 2, err_msg=name)
        calls[name] = call
    if not calls:
        calls["floor"] = through(interface, lambda x, *_: x * 2, case.arrays, case.gradient)
        calls["floor"]()
    gc.disable()  # compiling leaves garbage that takes longer to collect than all the samples
    others = seconds(calls | {"ours": ours}, clock)
    gc.enable()
    took = others.pop("ours")
    if "floor" in others:
        return f"{as_time(took)}, {as_ratio(took / others['floor'])}x floor", peak
    name = min(others, key=others.get)
    verdict = f"{as_ratio(others[name] / took)}x {name}"
    return f"{as_time(took)}, {verdict if others[name] >= took else f'**{verdict}**'}", peak


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("areas", nargs="*", default=AREAS, help=f"any of {', '.join(AREAS)}")
    parser.add_argument("--only", default="", help="a pattern for the names of cases")
    parser.add_argument("--sizes", nargs="*", default=SIZES)
    parser.add_argument("--interfaces", nargs="*", default=INTERFACES)
    parser.add_argument("--compile", nargs="*", default=SIZES, help="sizes for torch.compile")
    parser.add_argument("--cpu", action="store_true", help="CPU time, for a busy machine")
    wanted = parser.parse_args()
    if wanted.cpu:
        ag.set_threads(1)
        torch.set_num_threads(1)
        threadpool_limits(1)  # idle BLAS threads spin
    clock = time.process_time if wanted.cpu else time.perf_counter
    print(f"| function | input | {' | '.join(INTERFACES)} | peak MB |\n|---|---|{'--:|' * 6}")
    for area in wanted.areas:
        for case in import_module(f"benchmarks.sweep_{area}").cases():
            if case.size not in wanted.sizes or not re.search(wanted.only, case.name):
                continue
            gc.freeze()
            timed = set(wanted.interfaces) & set(case.interfaces)
            timed -= set() if case.size in wanted.compile else {"torch compiled"}
            cells = [cell(case, x, clock) if x in timed else ("", 0) for x in INTERFACES]
            texts, peaks = zip(*cells, strict=True)
            print(
                f"| {case.name} | {case.shape} | {' | '.join(texts)} | {max(peaks):.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
