"""A picture of a tour, or of the vehicles' routes."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from argrad import plot
from argrad._bridge import Array
from argrad._runtime.files import PathLike
from argrad.errors import InputError
from argrad.routing.instances import Instances
from argrad.routing.io.formats import inputs_of, one_order
from argrad.routing.io.solutions import cycles_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def check_picture(instance: Instances, path: PathLike, *others: PathLike) -> None:
    if instance.points is None:
        raise InputError(
            f"{instance.who(0)[0]} has distances but no coordinates, and so no picture. Give it a "
            "DISPLAY_DATA_SECTION, or in a table the columns x and y."
        )
    plot.check(path, *inputs_of(instance), *others)


def draw(instance: Instances, order: Array, path: PathLike) -> None:
    """Write a picture of a solution. The square is node 0.

    Args:
        instance: One instance, with coordinates.
        order: Its nodes, as from `solve`.
        path: A .png, .svg or .pdf file.

    Example:
        >>> ag.routing.draw(ag.routing.generate("tsp", 5, 1), [0, 1, 2, 3, 4], "five.svg")
    """
    order = one_order(instance, order)
    check_picture(instance, path)
    assert instance.points is not None
    points, thin = instance.points[0], min(1, 15 / instance.n**0.5)
    routes = cycles_of(instance, order)
    title = f"{instance.name or 'Route'}: length {instance.lengths(order[None])[0]:.8g}"

    def paint(figure: Figure) -> None:
        figure.set_size_inches(7, 7)
        axes = figure.subplots()
        for route in routes:
            axes.plot(*points[np.r_[route, route[0]]].T, ".-", linewidth=thin, markersize=7 * thin)
        axes.plot(*points[0], "ks")
        axes.set_title(title, parse_math=False)
        axes.set_aspect("equal", "datalim")

    plot.save(paint, path)
