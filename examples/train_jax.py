"""The standard loop in JAX: a linear model learns item values through a knapsack solver."""

import jax
import jax.numpy as jnp
import numpy as np
import optax

import argrad as ag

problem, features, costs = ag.data.knapsack(2000)
training = ag.data.DecisionDataset(problem, features[:1000], costs[:1000])
optimizer = optax.adam(1e-2)


def predict(parameters, x):
    return x @ parameters["weight"] + parameters["bias"][None]


def held_out_regret(parameters):
    pred = predict(parameters, features[1000:])
    return float(ag.metrics.normalized_regret(problem, pred, costs[1000:]))


def train(layer):
    def loss(parameters, x, c, z):
        wp = layer(predict(parameters, x))
        error = (wp * c).sum(1, keepdims=True) - z
        # The L1 loss. jnp.abs has slope 1 at 0, which would push right decisions to change.
        return (jnp.sign(error) * error).mean()

    @jax.jit
    def step(parameters, state, x, c, z):
        updates, state = optimizer.update(jax.grad(loss)(parameters, x, c, z), state)
        return optax.apply_updates(parameters, updates), state

    weight = 0.3 * jax.random.normal(jax.random.key(0), (5, 10), jnp.float32)
    parameters = {"weight": weight, "bias": jnp.zeros(10, jnp.float32)}
    state, rng = optimizer.init(parameters), np.random.default_rng(0)
    before = held_out_regret(parameters)
    for _epoch in range(20):
        for x, c, _w, z in training.batches(32, rng):
            parameters, state = step(parameters, state, x, c, z)
    return before, held_out_regret(parameters)


regrets = {"DBB": train(ag.layers.DBB(problem)), "NID": train(ag.layers.NID(problem))}
for name, (before, after) in regrets.items():
    print(f"{name}: held-out regret {before:.1%} before training, {after:.1%} after")
