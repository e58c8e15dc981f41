"""Choose a route across downtown Los Angeles, from the weather, the hour and earlier travel times.

The data are from Uber Movement, as prepared by Kallus and Mao for Stochastic Optimization Forests:
X_halfyear.csv, Y_halfyear.csv and A_downtwon_1221to1256.csv of the repository
CausalML/StochOptForest. Put them in a folder uber_la, and set ARGRAD_DATA to the folder above that.
"""

import os
import sys
from pathlib import Path

import numpy as np

import argrad as ag

SEEN = 147 * 5  # days of five periods each; the last 37 days are held out

folder = Path(os.environ.get("ARGRAD_DATA", "."), "uber_la")
if not folder.exists():
    sys.exit(f"{folder} is missing.\n\n{__doc__}")
incidence, table, seconds = (
    np.loadtxt(folder / f"{name}.csv", dtype, delimiter=",", skiprows=1)
    for name, dtype in [("A_downtwon_1221to1256", int), ("X_halfyear", str), ("Y_halfyear", float)]
)
arcs = np.column_stack([incidence.argmin(0), incidence.argmax(0)])
arcs[84, 0] = 37  # the matrix lacks this arc's tail
problem = ag.problems.ShortestPath(arcs, source=0, target=37)

period, weekday = (table[:, [j]] == np.unique(table[:, j]) for j in (0, 5))
features = np.hstack([period, weekday, np.delete(table, [0, 5, 6], axis=1).astype(float)])

model = ag.fit.DecisionRegressor(problem, split="time").fit(features[:SEEN], seconds[:SEEN])
report = model.report(features[SEEN:], seconds[SEEN:])
if __name__ == "__main__":
    print(report)
