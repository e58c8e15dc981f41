"""Readers for the public instances under ARGRAD_DATA."""

import csv
import os
import re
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


def routing(name, file):
    """The sections of a TSPLIB or VRPLIB file, with its "distances" and published "optimum"."""
    head, *rest = re.split(r"(\w+)_SECTION", (folder(name) / file).read_text().split("EOF")[0])
    fields = dict(re.findall(r"(\w+) *:\s*(\S+)", head))
    for key, text in zip(rest[::2], rest[1::2], strict=True):
        fields[key] = np.array(text.split(), float)
    with (folder(name) / "optima.csv").open() as listing:
        (optimum,) = (row["optimum"] for row in csv.DictReader(listing) if row["file"] == file)
    return fields | {"distances": _distances(fields), "optimum": float(optimum)}


def _distances(fields):
    n, rule = int(fields["DIMENSION"]), fields["EDGE_WEIGHT_TYPE"]
    if rule == "EXPLICIT":
        layout, listed = fields["EDGE_WEIGHT_FORMAT"], np.ones((n, n), bool)
        if layout != "FULL_MATRIX":
            listed = np.tril(listed, 0 if "DIAG" in layout else -1)
        matrix = np.zeros((n, n))
        matrix[listed.T if "UPPER" in layout else listed] = fields["EDGE_WEIGHT"]
        return np.maximum(matrix, matrix.T)
    points = fields["NODE_COORD"].reshape(n, 3)[:, 1:]
    if rule == "GEO":  # degrees.minutes, with the format's own pi and radius
        latitude, longitude = 3.141592 * (np.trunc(points) + np.modf(points)[0] * 5 / 3).T / 180
        q1, q2 = np.cos(longitude[:, None] - longitude), np.cos(latitude[:, None] - latitude)
        q3 = np.cos(latitude[:, None] + latitude)
        return np.floor(6378.388 * np.arccos(((1 + q1) * q2 - (1 - q1) * q3) / 2) + 1)
    squares = ((points[:, None] - points) ** 2).sum(-1)
    return {"ATT": np.ceil(np.sqrt(squares / 10)), "EUC_2D": np.floor(np.sqrt(squares) + 0.5)}[rule]
