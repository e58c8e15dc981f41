"""Random models with all that a file can get wrong, and whether a MILP is such a model."""

import math
import random
from typing import NamedTuple

INF = math.inf
BOUNDS = [
    *((0, INF), (-INF, INF), (-INF, 0), (-INF, 5), (-INF, -2), (0, 1), (0, 7), (0, 0), (1, 1)),
    *((3, 3), (-4, -4), (-6, -2), (-3, 0), (-3, 1), (-3, 8), (-3, INF), (1, INF), (2, 9)),
    (0, 3_000_000_000),
]
NUMBERS = [1, 1, 1, 2, 7, 0.5, 12.25, 1e-5, 250_000]
ODD_NAMES = [
    *("x[0,1]", "ship[Köln,a-b]", "y(2,3)", "a.b", "two words", "z[New York]", "größe", "東京"),
    *("e1", "E", "inflow", "nano", "free_1", "stock", "end_1", "RHS", "name", "obj", "2nd", "a#1"),
    *("u_('a',_1)", "$cash", "a_name_that_is_far_longer_than_eight_characters", "p{1}", "w@3"),
    *("bin", "gen", "end", "st", "min", "free", "inf", "bound", "MARKER", "a/b", "a:b", "a-b"),
    *("1_2", "a+b", "a*b", "sos", "*star", "x,y", "ROWS", "int", "max", "a=b", "-1"),
]
TAG = 101  # The first row has TAG + j for variable j, which finds it under any name.


class Column(NamedTuple):
    name: str
    lower: float
    upper: float
    kind: str  # C, I or B; or S or N, for semi-continuous and semi-integer
    cost: float


class Row(NamedTuple):
    name: str
    terms: dict[int, float]
    lower: float
    upper: float


class Model(NamedTuple):
    columns: list[Column]
    rows: list[Row]
    offset: float
    maximize: bool
    plain: bool  # whether every format can hold the names
    has_semi: bool


def random_model(seed):
    """Odd seeds maximize. Some have odd names, and a few a semi-continuous variable."""
    rng = random.Random(seed)
    size, plain = rng.randint(1, 9), seed % 8 < 6
    names = [f"x{j}" for j in range(size)] + [f"r{i}" for i in range(7)]
    if not plain:
        for place, name in zip(
            rng.sample(range(size + 2), 2), rng.sample(ODD_NAMES, 2), strict=True
        ):
            names[place] = name

    def number():
        return rng.choice(NUMBERS) * rng.choice([-1, 1])

    columns, density = [], rng.choice([0, 0.8, 0.8, 0.8, 0.8, 1, 1, 1])
    for name in names[:size]:
        kind = rng.choice("CCCIIIB")
        lower, upper = (0, 1) if kind == "B" else rng.choice(BOUNDS)
        if kind != "B" and lower < upper != 3e9 and rng.random() < 0.15:
            lower, upper = lower - 0.5, upper + 0.25
        columns.append(Column(name, lower, upper, kind, number() if rng.random() < density else 0))
    if has_semi := seed % 32 in (5, 20):
        columns[0] = columns[0]._replace(lower=2, upper=9, kind=rng.choice("SN"))
    used = [j for j in range(size) if j == 0 or rng.random() < 0.85]
    rows = [Row(names[size], {j: TAG + j for j in used}, -INF, 5000)]
    for name in names[size + 1 :][: rng.randint(0, 6)]:
        terms, side = {j: number() for j in used if rng.random() < 0.6}, rng.choice([0, 4, -9, 2.5])
        sides = [(-INF, side), (side, INF), (side, side), (side, side + 3), (side - 4, side)]
        lower, upper = rng.choice(sides * 3 + [(-INF, INF)])
        rows.append(Row(name, terms, *((lower, upper) if terms else (-INF, 3))))
    return Model(columns, rows, rng.choice([0, 0, 7.5, -3]), seed % 2 == 1, plain, has_semi)


def difference(model, problem):
    """How the MILP differs from the model, or "".

    A writer may rename and reorder, split a range or give it a slack variable, negate the objective
    with its sense, round the bounds of integers, add fixed variables, and omit what has no effect.
    """
    matrix, names = problem.matrix.toarray().tolist(), problem.names
    sign = 1 if (problem.sense == "max") == model.maximize else -1
    offset = sign * problem.offset
    kinds = ["I" if x else "C" for x in problem.integrality]
    found = list(map(Column, names, problem.lower, problem.upper, kinds, sign * problem.costs))
    tags = next((row for row in matrix if {TAG, -TAG} & set(row)), [])
    own = {k: int(abs(tag)) - TAG for k, tag in enumerate(tags) if abs(tag) >= TAG}
    for k, j in own.items():
        if _domain(found[k]) != _domain(model.columns[j]):
            return f"{model.columns[j]} is {found[k]}"
    lone = [_domain(x) for j, x in enumerate(model.columns) if j not in own.values()]
    for k, column in enumerate(found):
        if k not in own and not any(row[k] for row in matrix):
            if _domain(column) in lone:
                lone.remove(_domain(column))
            elif column.lower == column.upper:
                offset += column.cost * column.lower
            else:
                return f"{column} is new"
        elif k not in own and column.lower == column.upper:
            offset += column.cost * column.lower
        elif k not in own and (column.cost or sum(row[k] != 0 for row in matrix) > 1):
            return f"{column} is no slack"
    if any(cost for *_, cost in lone):
        return f"{lone} are lost"
    if offset != model.offset:
        return f"the offset is {problem.offset} under {problem.sense}"
    rows = []
    for row, lower, upper in zip(matrix, problem.row_lower, problem.row_upper, strict=True):
        for k in (k for k, a in enumerate(row) if a and k not in own):
            least, most = sorted([row[k] * found[k].lower, row[k] * found[k].upper])
            lower, upper = lower - most, upper - least
        rows.append(Row("", {j: row[k] for k, j in own.items() if row[k]}, lower, upper))
    if odd := _inequalities(rows) ^ _inequalities(model.rows):
        return f"the rows differ in {odd}"
    return ""


def _domain(column):
    lower, upper = float(column.lower), float(column.upper)
    if column.kind != "C":
        lower, upper = (
            rounded(x) if abs(x) < INF else x
            for rounded, x in ((math.ceil, lower), (math.floor, upper))
        )
    return lower, upper, column.kind != "C" and lower != upper, column.cost


def _inequalities(rows):
    return {
        (frozenset((j, sign * a) for j, a in row.terms.items()), float(sign * side))
        for row in rows
        for sign, side in ((1, row.upper), (-1, row.lower))
        if sign * side < (INF if row.terms else 0)
    }
