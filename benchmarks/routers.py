"""The shipped routers on 1000 fresh uniform instances of their own size.

Run as `python -m benchmarks.routers [COUNT]`. A gap is that of the mean length, to the optimum for
tours, and to PyVRP with 50 ms an instance for vehicles.
"""

import sys
import time

from argrad import routing, stats

GREEDY = {"starts": 1, "symmetries": 1}
WAYS = {"greedy": GREEDY, "8 symmetries": {"starts": 1}}
POMO_WAYS = {"greedy": GREEDY, "multi-start": {"symmetries": 1}, "multi-start, 8 symmetries": {}}


def row(name, instances, solve, reference):
    solve(instances.rows(0, 2))
    began = time.perf_counter()
    lengths = instances.lengths(solve(instances))
    ms = 1e3 * (time.perf_counter() - began) / len(instances)
    gap, low, high = (
        100 * x / reference.mean() for x in stats.paired_difference(lengths, reference)[:3]
    )
    print(f"| {name} | {gap:.2f} [{low:.2f}, {high:.2f}] | {ms:.3f} |", flush=True)


def main():
    count = int(sys.argv[1]) if sys.argv[1:] else 1000
    print("| router | gap, % [95% interval] | ms for an instance |\n|---|--:|--:|")
    for problem, best in (
        ("tsp", {"router": "exact"}),
        ("cvrp", {"router": "pyvrp", "seconds": 0.05}),
    ):
        instances = routing.generate(problem, 20, count, seed=2027)
        reference = instances.lengths(routing.solve(instances, **best))
        row(
            f"{problem.upper()}20: nearest neighbour",
            instances,
            routing.nearest_neighbour,
            reference,
        )
        if problem == "tsp":
            row("TSP20: exact", instances, lambda x: routing.solve(x, router="exact"), reference)
        for name in (name for name in routing.SHIPPED if name.startswith(problem)):
            router = routing.load(name)
            for way, options in (POMO_WAYS if router.design.method == "pomo" else WAYS).items():
                row(
                    f"`{name}`, {way}",
                    instances,
                    lambda x, r=router, o=options: r.solve(x, **o),
                    reference,
                )


if __name__ == "__main__":
    main()
