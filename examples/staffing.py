"""Staff a call centre's shifts a day ahead, from a prediction of its workload.

People are hired whole, for shifts that overlap. Once the calls are known, an agency covers some of
the excess, and the rest is lost. The days are simulated: a campaign brings more calls in the
evening, but nobody knows how many, so its days need a larger margin than the others.
"""

import numpy as np
import pandas as pd

import argrad as ag

SEEN, HELD_OUT = 400, 100  # days
HOURS = np.arange(8, 20, 2)  # each starts a period of two hours
SHIFTS = [(8, 16), (10, 18), (12, 20), (8, 12), (16, 20)]
WAGE, AGENCY, LOST = 20.0, 60.0, 300.0  # for an hour of one person's work
AGENCY_STAFF, PART_TIMERS = 1, 4

starts, ends = np.transpose(SHIFTS)
on_duty = (starts <= HOURS[:, None]) & (HOURS[:, None] < ends)
is_short = np.append(ends - starts < 8, np.zeros(len(HOURS)))
workloads = [f"workload_{hour}" for hour in HOURS]
model = ag.problems.MILP(
    [
        (np.hstack([on_duty, np.eye(len(HOURS))]), 0, np.inf),  # staff + agency >= workload
        (is_short[None], -np.inf, PART_TIMERS),
    ],
    bounds=(0, [np.inf] * len(SHIFTS) + [AGENCY_STAFF] * len(HOURS)),
    integrality=[1] * len(SHIFTS) + [0] * len(HOURS),
    costs=np.append(WAGE * (ends - starts), np.full(len(HOURS), 2 * AGENCY)),
    names=[f"shift_{start}_{end}" for start, end in SHIFTS] + [f"agency_{hour}" for hour in HOURS],
    row_names=[*workloads, "part_timers"],
)
plan = ag.problems.TwoStage(model, now=["shift_*"], uncertain=["workload_*"], shortage=2 * LOST)


def simulate(count, rng):
    """What is known of each day, and how many people each of its periods kept busy."""
    days = pd.DataFrame({"weekend": np.arange(count) % 7 > 4, "campaign": rng.random(count) < 0.25})
    days["parcels"] = rng.gamma(25, 40, count).round()  # shipped the day before
    level = days.parcels / 1000 * np.where(days.weekend, 0.6, 1) * rng.lognormal(0, 0.1, count)
    response = days.campaign * rng.exponential(size=count)
    mean = np.outer(level, [7, 12, 10, 11, 9, 6]) + np.outer(response, [0, 0, 1, 2, 5, 6])
    return days, pd.DataFrame(rng.poisson(20 * mean) / 20, columns=workloads)


days, workload = simulate(SEEN + HELD_OUT, np.random.default_rng(0))


def fit(**settings):
    return ag.fit.DecisionRegressor(plan, **settings).fit(days[:SEEN], workload[:SEEN])


if __name__ == "__main__":
    fitted = fit()
    print(fitted.report(days[SEEN:], workload[SEEN:]))
    print(days[-5:].join(fitted.decide(days[-5:])).to_string())
