"""Broadcasting, on plain tuples, in a form that torch.compile can trace."""

from typing import Any

Shape = tuple[int, ...]


def joint(one: Shape, other: Shape) -> Shape | None:
    """The shape that both broadcast to, or None."""
    rank = max(len(one), len(other))
    sides = []
    for a, b in zip(*[(1,) * (rank - len(shape)) + shape for shape in (one, other)], strict=True):
        if a != b and a != 1 and b != 1:
            return None
        sides.append(b if a == 1 else a)
    return tuple(sides)


def broadcasts(shape: Shape, to: Shape) -> bool:
    return joint(tuple(shape), tuple(to)) == tuple(to)


def joint_batch(one: Shape, other: Shape) -> Shape | None:
    """`joint` for batch dimensions, of which each has none or as many as the other.

    By NumPy's rule, a column (n, 1) beside a batch (n,) would silently make n * n instances.
    """
    if one == other or not one or not other:
        return one or other
    return joint(one, other) if len(one) == len(other) else None


def sum_to(gradient: Any, shape: Shape) -> Any:
    """The gradient of an argument of this shape, from that of its broadcast."""
    if gradient.shape == shape:
        return gradient
    whole = (1,) * (gradient.ndim - len(shape)) + tuple(shape)
    axes = tuple([axis for axis, size in enumerate(whole) if size != gradient.shape[axis]])
    return (gradient.sum(axes) if axes else gradient).reshape(shape)
