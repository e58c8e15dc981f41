"""Readers for the public instances under ARGRAD_DATA."""

import csv
import os
from pathlib import Path

import numpy as np
import pytest


def folder(name):
    if not os.environ.get("ARGRAD_DATA"):
        pytest.skip("ARGRAD_DATA is not set")
    return Path(os.environ["ARGRAD_DATA"]) / name


def knapsacks(name):
    """(file, values, weights, capacity, published optimum) for each instance of a set."""
    read = {"pisinger": _pisinger, "orlib_mknap": _orlib, "jooken_knapsack": _jooken}[name]
    with (folder(name) / "optima.csv").open() as listing:
        for row in csv.DictReader(listing):
            file, _, place = row["file"].partition("#")
            numbers = np.array((folder(name) / file).read_text().split(), float)
            yield row["file"], *read(numbers, int(place or 1)), float(row["optimum"])


def _pisinger(numbers, _):
    values, weights = numbers[2 : 2 + 2 * int(numbers[0])].reshape(-1, 2).T
    return values, weights, numbers[1]


def _jooken(numbers, _):
    _, values, weights = numbers[1:-1].reshape(-1, 3).T
    return values, weights, numbers[-1]


def _orlib(numbers, place):
    rest = numbers[1:]
    for _ in range(place):
        n, m = int(rest[0]), int(rest[1])
        _, values, weights, capacity, rest = np.split(rest, np.cumsum([3, n, m * n, m]))
    return values, weights.reshape(m, n), capacity
