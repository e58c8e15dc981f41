"""Every public function of an array, for checks that hold for all: each takes x of shape (4, 4)."""

import jax
import numpy as np

import argrad as ag
from argrad import layers, losses, problems, relax, sample

TOP, KNAPSACK = problems.TopK(4, 2), problems.Knapsack([1, 2, 3, 4], 4)
LP = problems.MILP((np.ones(4), 1, 1e9), (0, 10**9), [0, 0, 1, 1])
COSTS, WHOLE = np.cos(np.arange(16.0)).reshape(4, 4), np.arange(16).reshape(4, 4) % 5


def noisy(function, *arguments, **options):
    def call(x):
        rng = jax.random.key(0) if isinstance(x, jax.Array) else None
        return function(x, *arguments, rng=rng, **options)

    return call


def held(x):
    return jax.lax.stop_gradient(x) if isinstance(x, jax.Array) else x.detach()


def score(y):
    return (y * y + y)[..., :2].sum(-1)


def matrices(x):
    own = COSTS[:1, None].astype(np.float32)
    return x[..., None] * (own if isinstance(x, jax.Array) else x.new_tensor(own))


def rows(x):
    return 1 + (x * x).sum(-1)[..., None]


def priced(decisions, values, weights):
    return decisions.sum(1)


SAMPLERS = {
    "gumbel_max": noisy(sample.gumbel_max),
    "gumbel_topk": noisy(sample.gumbel_topk, 2),
    "gumbel_softmax": noisy(sample.gumbel_softmax),
    "a tau for each row": lambda x: noisy(sample.gumbel_softmax, rows(x), True)(x),
    "a NumPy tau": noisy(sample.gumbel_softmax, rows(COSTS)),
    "gumbel_rao": noisy(sample.gumbel_rao),
    "reinmax": noisy(sample.reinmax),
    "reinforce": noisy(lambda x, rng: sample.reinforce(score, x, 2, COSTS[0], rng)),
    "expectation": lambda x: sample.expectation(score, x),
    "straight_through": lambda x: sample.straight_through(COSTS, x),
}
RELAXATIONS = {
    "soft_rank": lambda x: relax.soft_rank(x, mask=WHOLE > 0),
    "soft_sort by transport": lambda x: relax.soft_sort(x, method="transport"),
    "sparsemax": relax.sparsemax,
    "sinkhorn": lambda x: relax.sinkhorn(matrices(x), 1.0, np.ones(4), [1, 1, 1, 1]),
    "sinkhorn of marginals": lambda x: relax.sinkhorn(COSTS, 1.0, 1 + x * x),
    "entropic_cost": lambda x: relax.entropic_cost(matrices(x), 1.0, np.ones(4), iterations=2),
    "unbalanced sinkhorn": lambda x: relax.sinkhorn(matrices(x), 1.0, 1 + x * x, unbalanced=1.0),
    "sinkhorn_divergence": lambda x: relax.sinkhorn_divergence(x[..., None], COSTS[:, :1], 1.0),
    "soft_topk": lambda x: relax.soft_topk(x, WHOLE[0]),
    "gumbel_sinkhorn": lambda x: noisy(relax.gumbel_sinkhorn, hard=True)(matrices(x)),
    "round_to_permutation": lambda x: relax.round_to_permutation(matrices(x)),
}
SOLVERS = {
    "solve": TOP.solve,
    "solve with large bounds": lambda x: LP.solve(x * x, rhs=[2.0]),
    "solve_info": lambda x: TOP.solve_info(x, k=WHOLE[0]).objectives,
    "solve of data": lambda x: KNAPSACK.solve(COSTS[0], weights=held(x * x)),
    "embed": lambda x: problems.embed(x, np.ones(6), [5, 2, 3, 0]),
    "edge_costs": lambda x: problems.TSP(4).edge_costs(matrices(x) * 0 + rows(x)[..., None]),
    "regret": lambda x: ag.metrics.regret(TOP, x, COSTS, TOP.solve(COSTS)),
    "DBB": layers.DBB(TOP),
    "NID": noisy(layers.NID(TOP, "std", 0.1)),
    "Perturbed": noisy(layers.Perturbed(TOP)),
    "AIMLE": noisy(layers.AIMLE(TOP, step=layers.AdaptiveStep(rate=0))),
    "Regularized": layers.Regularized(TOP),
    "SPOPlus": lambda x: losses.SPOPlus(TOP)(x, WHOLE, TOP.solve(WHOLE)),
    "PG": lambda x: losses.PG(TOP)(x, COSTS),
    "CaVE": lambda x: losses.CaVE(TOP)(x, solutions=TOP.solve(WHOLE)),
    "FenchelYoung": noisy(losses.FenchelYoung(layers.Perturbed(TOP)), None, TOP.solve(WHOLE)),
    "ScoreFunction": noisy(losses.ScoreFunction(TOP), COSTS),
    "ScoreFunction of data": noisy(
        losses.ScoreFunction(KNAPSACK, cost=priced, predicts="weights"), COSTS, weights=1.0 * WHOLE
    ),
}
FUNCTIONS = SAMPLERS | RELAXATIONS | SOLVERS
