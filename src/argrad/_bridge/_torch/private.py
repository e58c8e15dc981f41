"""Every private API of torch that argrad uses, each with a slower stand-in for when it is gone.

Most only tell that a call is eager. Without them every call takes the way of a transformed one.
"""

from collections.abc import Callable
from operator import attrgetter
from typing import Any, TypeVar, cast

import numpy as np
import torch
from torch.autograd import forward_ad

from argrad._bridge._values import Arrays

Function = TypeVar("Function", bound=Callable[..., Any])


def _find(path: str, otherwise: Function) -> Function:
    try:
        return cast(Function, attrgetter(path)(torch))
    except AttributeError:
        return otherwise


_in_functorch = _find("_C._are_functorch_transforms_active", lambda: True)
_dispatch_modes = _find("_C._len_torch_dispatch_stack", lambda: 1)
_is_tracing = _find("_C._is_tracing", attrgetter("jit.is_tracing")(torch))
_has_level = hasattr(forward_ad, "_current_level")

# Whether a tensor comes from `is_grads_batched` or `vectorize=True`.
is_legacy_batched = _find("_C._functorch.is_legacy_batchedtensor", lambda _: True)
# The public one imports Dynamo at once, which takes a second.
DYNAMO = "torch._dynamo"  # the module that torch.compile loads
disable_dynamo = _find("_disable_dynamo", torch.compiler.disable)


def in_forward_mode() -> bool:
    return not _has_level or forward_ad._current_level >= 0


def is_transformed() -> bool:
    """Whether a transform of `torch.func`, or forward mode, may be active."""
    return _in_functorch() or not _has_level or forward_ad._current_level >= 0


def is_eager() -> bool:
    """Whether operations run at once, with nothing to record or transform them but autograd."""
    return not (
        torch.compiler.is_compiling() or _dispatch_modes() or _is_tracing() or is_transformed()
    )


def break_graph(message: str) -> None:
    """While Dynamo traces. With fullgraph=True, this message is all that it shows of an error."""
    if hasattr(torch._dynamo, "graph_break"):
        torch._dynamo.graph_break(msg=message)


def register_collate(item_type: type, gather: Callable[[object], Arrays | None]) -> None:
    """The extension point that `default_collate` documents. Without it, torch stacks each item."""
    try:
        from torch.utils.data._utils.collate import collate, default_collate_fn_map
    except ImportError:
        return

    def collate_items(items: Any, *, collate_fn_map: Any) -> object:
        batch = gather(items)
        if batch is None:
            return collate([tuple(item) for item in items], collate_fn_map=collate_fn_map)
        convert = torch.utils.data.default_convert
        return [torch.from_numpy(x) if type(x) is np.ndarray else convert(x) for x in batch]

    default_collate_fn_map.setdefault(item_type, collate_items)
