"""Tours and vehicle routes: neural construction, and a search with learned candidate edges."""

from typing import TYPE_CHECKING

from argrad._runtime.lazy import on_first_use

if TYPE_CHECKING:
    from argrad.routing._compare import compare
    from argrad.routing._generate import generate
    from argrad.routing._tour_search.driver import nearest_neighbour, search
    from argrad.routing.comparison import Comparison
    from argrad.routing.instances import Instances
    from argrad.routing.io.formats import read, write
    from argrad.routing.io.picture import draw
    from argrad.routing.neural.design import Design
    from argrad.routing.neural.router import SHIPPED, Router, load
    from argrad.routing.neural.training import train
    from argrad.routing.plans import Plan, Route
    from argrad.routing.routers import dispatch, solve
    from argrad.routing.terms import Vehicle
else:
    __getattr__, __dir__ = on_first_use(__name__)

__all__ = [
    "SHIPPED",
    "Comparison",
    "Design",
    "Instances",
    "Plan",
    "Route",
    "Router",
    "Vehicle",
    "compare",
    "dispatch",
    "draw",
    "generate",
    "load",
    "nearest_neighbour",
    "read",
    "search",
    "solve",
    "train",
    "write",
]
