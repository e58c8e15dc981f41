"""What a method has learnt as it ran, as named arrays: AIMLE's step, and any pools."""

import numpy as np

from argrad._bridge import Array
from argrad.errors import InputError
from argrad.layers import AIMLE, AdaptiveStep
from argrad.problems import Problem, SolutionPool
from argrad.problems.wrappers.solution_pool import without_pool

VERSION = 1


def holders_of(method: object) -> dict[str, AdaptiveStep | SolutionPool]:
    """By the prefix of their keys. A `Batch` has a pool for each instance."""
    pools: list[SolutionPool] = []

    def note(problem: Problem) -> Problem:
        pools.extend([problem] if isinstance(problem, SolutionPool) else [])
        return without_pool(problem)

    problem = getattr(method, "problem", None)
    if isinstance(problem, SolutionPool):
        note(problem)
    elif isinstance(problem, Problem) and (
        problem._is_pooled or getattr(method, "_has_pool", False)
    ):
        problem._each_in(note)
    step = {"step": method.step} if isinstance(method, AIMLE) else {}
    return {**step, **{f"pool.{place}": pool for place, pool in enumerate(pools)}}


def saved(holders: dict[str, AdaptiveStep | SolutionPool]) -> dict[str, Array]:
    """Nothing for a method without state, so that adding one to a model changes no key."""
    arrays = {f"{own}.{name}": x for own, y in holders.items() for name, x in y._saved().items()}
    return arrays and {"version": np.array(VERSION), **arrays}


def restore(holders: dict[str, AdaptiveStep | SolutionPool], arrays: dict[str, Array]) -> None:
    if arrays["version"] != VERSION:
        raise InputError(
            f"This state has version {arrays['version']}, and this release reads version "
            f"{VERSION}. Upgrade argrad."
        )
    parts: dict[str, dict[str, Array]] = {own: {} for own in holders}
    for key, x in arrays.items():
        own, _, name = key.rpartition(".")
        parts.get(own, {})[name] = x
    for own, holder in holders.items():
        holder._restore(**parts[own])
