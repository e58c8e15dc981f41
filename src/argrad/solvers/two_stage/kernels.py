"""The kernels for a program, with their memory. Each is None where it would take too much."""

from typing import Any

import numpy as np
from numba import types

from argrad._runtime.batch import _KERNEL_TYPES, Kernel
from argrad._runtime.jit import c_address
from argrad._runtime.memory import Packed
from argrad.solvers.milp.branching import pseudocosts
from argrad.solvers.milp.kernel import branch_and_cut
from argrad.solvers.milp.node import process_node
from argrad.solvers.milp.solver import WORK_PER_SECOND
from argrad.solvers.milp.state import Model, Rows, words_needed
from argrad.solvers.two_stage import l_shaped, lanes, master, subproblems
from argrad.solvers.two_stage.blocks import Decomposition
from argrad.solvers.two_stage.instance import Block
from argrad.solvers.two_stage.interior import interior_point
from argrad.solvers.two_stage.pattern import Pattern
from argrad.solvers.two_stage.program import TwoStageProgram
from argrad.solvers.two_stage.state import Method, simplex

_MAX_WORDS = 2**28  # for each thread, of which a solve touches a part
_MAX_TABLEAU = 2_000_000
_STRUCTS = 200  # words, for the structures of a block or an instance


def _kernel(
    function: Any,
    parts: Decomposition,
    method: Packed,
    size: int,
    count: int,
    words: int,
    keep: object = None,
) -> Kernel | None:
    words += _STRUCTS + 2 * count + 2 * parts.outcome_size
    if words > _MAX_WORDS:
        return None
    layout = parts.layout(method)
    return Kernel(function, size, table=[layout.halves], reals=words, keep=(layout, keep))


def _words(block: dict[str, Any]) -> int:
    """For a subproblem, without its scenarios."""
    words = _STRUCTS + block["job_words"] + block["lp_words"] + 2 * block["size"]
    return int(words if block["lp_words"] <= _MAX_TABLEAU else _MAX_WORDS)


def _method(blocks: list[Packed], **fields: object) -> Packed:
    return Method.pack(
        block_count=len(blocks),
        blocks=[block.address for block in blocks],
        simplex=c_address(simplex, types.int64),
        open_block=c_address(subproblems.open_block, *[types.int64] * 3),
        **fields,
    )


def for_recourse(parts: Decomposition) -> Kernel | None:
    blocks = [Block.pack(**block) for block in parts.blocks]
    words = max(map(_words, parts.blocks), default=0)
    return _kernel(
        subproblems.best_recourse, parts, _method(blocks), sum(parts.shape), 1, words, blocks
    )


def for_linear(program: TwoStageProgram, parts: Decomposition, count: int) -> Kernel | None:
    """For up to `count` scenarios."""
    if (pattern := parts.pattern) is None:
        return None
    words = lanes.words_needed(count, pattern, parts.whole["size"])
    products = count * len(pattern["targets"]) + pattern["dense"] ** 3 / 8
    seconds = 1e-8 * (words + products)  # at most about
    if seconds > (program.time_limit or np.inf):
        return None
    return _kernel(
        interior_point, parts, Pattern.pack(**pattern), parts.first_columns, count, words
    )


def for_mixed(program: TwoStageProgram, parts: Decomposition, count: int) -> Kernel | None:
    """The same, with integers in the first stage."""
    first, rows = parts.first_columns, parts.first_rows
    groups = sum(min(block["max_groups"], count) for block in parts.blocks)
    n, integer = first + groups, program.integer[: program.first_columns]
    max_cuts = rows + 20_000 + 100 * groups
    widest = max((block["links"] for block in parts.blocks), default=0)
    max_entries = program.matrix.nnz + min(max_cuts * (widest + 1), 4_000_000)
    # As for a MILP, work is counted, and the search is exact, so of little use for a gap.
    seconds = np.array([0.1, 0.0] if program.gap else [1.0, 10.0]) * max(count / 128, 1)
    work = np.minimum(seconds, (program.time_limit or np.inf) / 10) * WORK_PER_SECOND
    model = Model.pack(
        integer=np.append(integer, np.zeros(n - len(integer))),
        scale=np.ones(n),
        units=np.ones(n),
        floor=np.full(rows, 1e-12),
        exact_below=np.zeros(rows),
        rows=Rows.pack(spacing=np.zeros(max_cuts)),
        checked=rows,
        required=rows,
        base_work=work[0],
        earned_work=work[1],
        process_node=c_address(process_node, types.int64),
        rule=c_address(pseudocosts, types.int64),
        start_count=1,
        directions=np.zeros(n),
    )
    method = _method(
        blocks := [Block.pack(**block) for block in parts.blocks],
        master=model,
        max_cuts=max_cuts,
        max_entries=max_entries,
        evaluate=c_address(subproblems.evaluate, types.int64, types.int64),
        separate=c_address(master.separate, types.int64),
        branch_and_cut=c_address(branch_and_cut, *_KERNEL_TYPES),
    )
    job_words, lp_words = words_needed(n, l_shaped.max_rows(first, rows, groups), 0, 0)
    each = sum(block["lp_words"] + 3 * block["links"] + 20 for block in parts.blocks)
    words = sum(map(_words, [parts.whole, *parts.blocks])) + count * each
    words += 4 * max_cuts + 2 * max_entries + 20 * n + 2 * job_words + 100 * lp_words
    return _kernel(l_shaped.l_shaped, parts, method, first, count, words, blocks)
