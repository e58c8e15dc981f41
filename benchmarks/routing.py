"""Training and decoding of neural routers, against RL4CO's at the same size, for each instance.

Both sides draw their instances and take an optimiser step. RL4CO is called without Lightning and
without its check of the routes, in float32 or bfloat16, on the whole batch or in parts. The
weights are untrained, so each customer fills a vehicle: both sides then take equally many steps.
"""

import copy
from dataclasses import replace

import numpy as np
import torch
from rl4co.data.transforms import StateAugmentation
from rl4co.envs import CVRPEnv, TSPEnv
from rl4co.models import AttentionModelPolicy
from rl4co.utils.ops import unbatchify

from argrad.routing import Design, Router, generate
from argrad.routing.neural.learner import Learner
from argrad.routing.neural.networks import new_network
from benchmarks.harness import Race

PUBLISHED = {"width": 128, "heads": 8, "hidden": 512}
FULL_LOADS = {"min_demand": 6, "max_demand": 10, "capacity": 9}
SETTINGS = {"float32": (False, 1), "float32, 4 parts": (False, 4), "bfloat16": (True, 1)}


class Peer:
    def __init__(self, design):
        self.design, self.is_pomo = design, design.method == "pomo"
        kind, fleet = (TSPEnv, {}) if design.problem == "tsp" else (CVRPEnv, FULL_LOADS)
        self.env = kind(generator_params={"num_loc": design.size, **fleet}, check_solution=False)
        self.policy = AttentionModelPolicy(
            *(None, None, design.width, design.layers, design.heads),
            normalization="instance" if self.is_pomo else "batch",
            feedforward_hidden=design.hidden,
            env_name=design.problem,
            use_graph_context=not self.is_pomo,
        )
        self.baseline = copy.deepcopy(self.policy).eval()
        self.optimizer = torch.optim.Adam(self.policy.parameters(), 1e-4, fused=True)
        self.views = StateAugmentation(8, "dihedral8")

    def roll_out(self, policy, state, how, is_half):
        options = {"decode_type": how}
        if self.is_pomo:
            options = {"decode_type": f"multistart_{how}", "num_starts": self.design.size}
        with torch.autocast("cpu", enabled=is_half):
            return policy(state, self.env, **options)

    def train(self, count, is_half, parts):
        self.optimizer.zero_grad()
        for _ in range(parts):
            state = self.env.reset(batch_size=[count // parts])
            out = self.roll_out(self.policy.train(), state.clone(), "sampling", is_half)
            reward, log_chance = out["reward"], out["log_likelihood"]
            if self.is_pomo:
                reward, log_chance = (unbatchify(x, self.design.size) for x in (reward, log_chance))
                bar = reward.mean(1, keepdim=True)
            else:
                with torch.no_grad():
                    bar = self.roll_out(self.baseline, state, "greedy", is_half)["reward"]
            ((bar - reward) * log_chance).mean().backward()
        torch.nn.utils.clip_grad_norm_(self.policy.parameters(), 1)
        self.optimizer.step()

    @torch.inference_mode()
    def decode(self, count, is_half, parts):
        for _ in range(parts):
            state = self.env.reset(batch_size=[count // parts])
            self.roll_out(
                self.baseline, self.views(state) if self.is_pomo else state, "greedy", is_half
            )


def race(design, job, count):
    network, peer = new_network(design, 0), Peer(design)
    learner, router = Learner(design, network), Router(design, network)
    greedy = {} if peer.is_pomo else {"starts": 1, "symmetries": 1}

    def ours():
        instances = generate(design.problem, design.size, count)
        if instances.demands is not None:
            instances = replace(instances, demands=30 * np.sign(instances.demands))
        return (
            learner.step(instances, 1e-4, 0)
            if job == "train"
            else router.solve(instances, **greedy)
        )

    settings = {
        name: lambda setting=setting: getattr(peer, job)(count, *setting)
        for name, setting in SETTINGS.items()
        if setting[1] <= count
    }
    how = "POMO" + " x8" * (job == "decode") if peer.is_pomo else "attention"
    name = (
        f"{job} {how}, {design.problem.upper()}{design.size}, width {design.width}, batch {count}"
    )
    return Race(name, ours, {"RL4CO": settings}, tolerance=np.inf, units=count)


def races():
    for problem in ("tsp", "cvrp"):
        for shape, pomo_layers in (({}, 4), (PUBLISHED, 6)):
            attention = Design(problem, 20, "attention", layers=3, **shape)
            pomo = replace(attention, method="pomo", layers=pomo_layers)
            yield race(attention, "train", 256)
            yield race(pomo, "train", 64)
            yield race(attention, "decode", 512)
            yield race(pomo, "decode", 16)
    large = Design("tsp", 100, "attention", layers=3, **PUBLISHED)
    yield race(large, "train", 32)
    yield race(large, "decode", 64)
    yield race(large, "decode", 1)
    yield race(replace(large, method="pomo", layers=6), "decode", 1)
