"""What fits into a vehicle, and which demands no fleet can serve."""

from typing import Any

import numpy as np

from argrad._runtime.answers import Floats


def with_slack(capacity: Any) -> Any:
    """Rounding must not keep 0.1 + 0.2 out of 0.3, and slack must not admit a larger integer."""
    return capacity + np.minimum(capacity * 2.0**-47, 0.25)


def fleet_fault(demands: Floats, capacity: float, vehicles: float) -> str:
    if demands[0] != 0:
        return f"has a demand of {demands[0]} at node 0, the depot: put the depot's 0 first."
    if (bad := ~((demands >= 0) & (demands < np.inf))).any():
        node = bad.argmax()
        return f"has a demand of {demands[node]} at node {node}: it must be finite, and 0 or more."
    if not capacity >= 0:
        return f"has a capacity of {capacity}, which must be 0 or more."
    if not (1 <= vehicles < np.inf and vehicles % 1 == 0):
        return f"has {vehicles} vehicles, which must be an integer, 1 or more."
    if float(demands.max()) > with_slack(capacity):
        node = demands.argmax()
        return (
            f"is infeasible: node {node} has a demand of {demands[node]}, above the capacity of "
            f"{capacity}. Raise the capacity, or split that node in two."
        )
    return ""
