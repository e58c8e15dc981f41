"""Two-stage programs as applications write them. Each gives a plan and its typical outcome."""

import numpy as np

import argrad as ag

INF = np.inf


class Builder:
    """Variables are arrays of column numbers, and a row is a list of (columns, entries)."""

    def __init__(self):
        self.columns, self.rows, self.now, self.uncertain, self.typical = [], [], [], [], []

    def variables(self, shape, cost, upper=INF, lower=0.0, integer=False, now=False):
        fields = (np.broadcast_to(x, shape).ravel() for x in (cost, lower, upper, integer))
        start = len(self.columns)
        self.columns += zip(*fields, strict=True)
        self.now += range(start, len(self.columns)) if now else []
        return np.arange(start, len(self.columns)).reshape(shape)

    def row(self, terms, sense, side, uncertain=False):
        if uncertain:
            self.vary(("rhs", len(self.rows)), side)
        self.rows.append((terms, -INF if sense == "<=" else side, INF if sense == ">=" else side))
        return len(self.rows) - 1

    def vary(self, key, typical):
        self.uncertain.append(key)
        self.typical.append(typical)

    def plan(self, **options):
        matrix = np.zeros((len(self.rows), len(self.columns)))
        for row, (terms, _, _) in zip(matrix, self.rows, strict=True):
            for columns, entries in terms:
                row[columns] += entries
        costs, lower, upper, integer = np.array(self.columns, float).T
        sides = np.array([row[1:] for row in self.rows], float).T
        model = ag.problems.MILP((matrix, *sides), (lower, upper), integer, costs=costs)
        plan = ag.problems.TwoStage(model, self.now, self.uncertain, **options)
        return plan, np.array(self.typical, float)


def production(n, rng, integer=False, **options):
    """Products share resources. Sales are limited by demand, and the rest is salvaged."""
    b, demand, cost = Builder(), rng.uniform(50, 200, n), rng.uniform(2, 8, n)
    make = b.variables(n, cost, integer=integer, now=True)
    for use in rng.uniform(0.2, 2, (max(n // 3, 2), n)):
        b.row([(make, use)], "<=", 0.95 * use @ demand)
    sell, salvage = b.variables(n, -cost * rng.uniform(1.5, 4, n)), b.variables(n, -0.2 * cost)
    for j in range(n):
        b.row([(sell[j], 1), (salvage[j], 1), (make[j], -1)], "==", 0)
        b.row([(sell[j], 1)], "<=", demand[j], uncertain=True)
    return b.plan(**options)


def risk_averse(n, rng):
    """The same, for the mean of the worst fifth."""
    return production(n, rng, cvar=0.8)


def transshipment(n, rng):
    """Shops order, and then move stock among them."""
    b, places, demand = Builder(), rng.random((n, 2)), rng.uniform(50, 150, n)
    order = b.variables(n, rng.uniform(4, 5, n), now=True)
    to, of = np.nonzero(1 - np.eye(n))
    move = b.variables(len(to), 0.5 + 3 * np.linalg.norm(places[to] - places[of], axis=1))
    short = b.variables(n, rng.uniform(10, 15, n))
    for i in range(n):
        terms = [(order[i], 1), (move[to == i], 1), (move[of == i], -1), (short[i], 1)]
        b.row(terms, ">=", demand[i], uncertain=True)
    return b.plan()


def assembly(n, rng):
    """Components are bought now, and assembled to order."""
    b, cost, products = Builder(), rng.uniform(1, 5, n), n + n // 4
    needs = rng.integers(1, 4, (n, products)) * (rng.random((n, products)) < 2.5 / n)
    needs[rng.integers(n, size=products), range(products)] += 1
    buy = b.variables(n, cost, now=True)
    make = b.variables(products, -(cost @ needs) * rng.uniform(1.3, 2.5, products))
    for i in range(n):
        b.row([(make, needs[i]), (buy[i], -1)], "<=", 0)
    for j in range(products):
        b.vary(("upper", make[j]), rng.uniform(20, 100))
    return b.plan()


def farmer(n, rng):
    """Land is planted before the yields are known (Birge and Louveaux, section 1.1)."""
    b, yields, price = Builder(), rng.uniform(2, 6, n), rng.uniform(130, 200, n)
    plant = b.variables(n, price * yields * rng.uniform(0.3, 0.5, n), now=True)
    b.row([(plant, 1)], "<=", 150 * n)
    buy, dump = b.variables(n, 1.4 * price), b.variables(n, -0.3 * price)
    sell = b.variables(n, -price, upper=rng.uniform(200, 600, n))
    for j in range(n):
        terms = [(plant[j], yields[j]), (buy[j], 1), (sell[j], -1), (dump[j], -1)]
        b.vary(("matrix", b.row(terms, ">=", rng.uniform(100, 300)), plant[j]), yields[j])
    return b.plan()


def expansion(n, rng):
    """Power plants are built, and then run for each slice of the load. Fuel prices vary too."""
    b, hours = Builder(), np.geomspace(6000, 300, max(n - 1, 3))
    invest, fuel = np.geomspace(300e3, 40e3, n), np.geomspace(15, 150, n) * rng.uniform(0.9, 1.1, n)
    build = b.variables(n, invest, now=True)
    b.row([(build, invest)], "<=", 2e8)
    run, shed = (
        b.variables((n, len(hours)), np.outer(fuel, hours)),
        b.variables(len(hours), 900 * hours),
    )
    for i in range(n):
        b.row([(run[i], 1), (build[i], -1)], "<=", 0)
    for t in range(len(hours)):
        b.row([(run[:, t], 1), (shed[t], 1)], ">=", 1000 / len(hours), uncertain=True)
        b.vary(("costs", run[n // 2, t]), fuel[n // 2] * hours[t])
    return b.plan()


def ramping(n, rng):
    """A generator's schedule has ramp limits, and pays for each hour's shortage and surplus."""
    b, load = Builder(), 100 + 40 * np.sin(np.arange(n) / 3) + rng.uniform(0, 10, n)
    power = b.variables(n, 1.0, now=True)
    for t in range(n):
        b.row([(power[t], 1)], "==", load[t], uncertain=True)
        for sign in (1, -1) if t else ():
            b.row([(power[t], sign), (power[t - 1], -sign)], "<=", 20)
    return b.plan(shortage=50, surplus=0.5)


def staffing(n, rng, integer=True):
    """Shifts of several periods are staffed now. Limited overtime and an agency cover the rest."""
    b, length = Builder(), max(n // 3, 2)
    staff = b.variables(n, length * rng.uniform(18, 24, n), integer=integer, now=True)
    overtime, agency = b.variables(n, 32), b.variables(n, rng.uniform(55, 70, n))
    for t in range(n):
        present = staff[(t - np.arange(length)) % n]
        b.row([(present, 1), (overtime[t], 1), (agency[t], 1)], ">=", rng.uniform(10, 30), True)
        b.row([(overtime[t], 1), (present, -0.2)], "<=", 0)
    return b.plan()


def facilities(n, rng):
    """Warehouses with capacities are opened, and then serve the customers."""
    b, customers = Builder(), n if n < 6 else 3 * n // 2
    demand, sites = rng.uniform(10, 50, customers), rng.random((n, 1, 2))
    capacity = rng.uniform(1.5, 3.5, n) * demand.sum() / n
    opened = b.variables(
        n, 25 * np.sqrt(capacity) + rng.uniform(0, 90, n), 1, integer=True, now=True
    )
    distance = np.linalg.norm(sites - rng.random((customers, 2)), axis=2)
    ship, lost = b.variables((n, customers), 10 * distance), b.variables(customers, 25)
    for i in range(n):
        b.row([(ship[i], 1), (opened[i], -capacity[i])], "<=", 0)
    for j in range(customers):
        b.row([(ship[:, j], 1), (lost[j], 1)], "==", demand[j], uncertain=True)
    return b.plan()


def commitment(n, rng):
    """Generators are committed for each period, with start-up costs, and then dispatched."""
    b, periods = Builder(), 2 if n < 5 else n
    size, fuel = rng.uniform(50, 200, (n, 1)), rng.uniform(15, 45, (n, 1))
    on = b.variables((n, periods), 4 * size, 1, integer=True, now=True)
    start = b.variables((n, periods), 8 * size, 1, now=True)
    power, shed = b.variables((n, periods), fuel), b.variables(periods, 300)
    for t in range(periods):
        load = size.sum() * (0.5 + 0.15 * np.sin(t))
        b.row([(power[:, t], 1), (shed[t], 1)], ">=", load, uncertain=True)
        for i in range(n):
            b.row([(start[i, t], 1), (on[i, t], -1), (on[i, t - 1], 1)], ">=", 0)
            b.row([(power[i, t], 1), (on[i, t], -size[i, 0])], "<=", 0)
            b.row([(power[i, t], 1), (on[i, t], -0.3 * size[i, 0])], ">=", 0)
    return b.plan()


def inventory(n, rng):
    """Deliveries are fixed for all periods, and stock or backlog carries over."""
    b = Builder()
    deliver = b.variables(n, rng.uniform(2, 3, n), upper=140, now=True)
    stock, backlog = b.variables(n, 0.3), b.variables(n, np.append(np.full(n - 1, 2.0), 8))
    for t in range(n):
        carried = [(stock[t - 1], 1), (backlog[t - 1], -1)] if t else []
        terms = [(deliver[t], 1), (stock[t], -1), (backlog[t], 1), *carried]
        b.row(terms, "==", rng.uniform(50, 150), uncertain=True)
    return b.plan()


def network(n, rng):
    """Capacity is bought on the links of a ring with chords, and goods then flow from node 0."""
    b, nodes = Builder(), np.arange(n)
    ends = np.column_stack([np.tile(nodes, 2), np.append(nodes + 1, nodes + n // 2) % n])
    ends = np.unique(np.sort(ends), axis=0)
    capacity = b.variables(len(ends), rng.uniform(1, 3, len(ends)), now=True)
    flow, unmet = b.variables((len(ends), 2), 0.2), b.variables(n - 1, 20)
    for link in range(len(ends)):
        b.row([(flow[link], 1), (capacity[link], -1)], "<=", 0)
    for i in nodes[1:]:
        terms = [(flow[ends == i], 1), (flow[ends[:, ::-1] == i], -1), (unmet[i - 1], 1)]
        b.row(terms, "==", rng.uniform(10, 40), uncertain=True)
    return b.plan()


def reservoir(n, rng):
    """Hydropower is sold forward, before the inflows and the spot prices are known."""
    b, price = Builder(), rng.uniform(30, 60, n)
    sold = b.variables(n, -1.05 * price, upper=90, now=True)
    release, spill = b.variables(n, 0, upper=100), b.variables(n, 0)
    level = b.variables(n, np.append(np.zeros(n - 1), -25), upper=200)
    buy, spot = b.variables(n, 110), b.variables(n, -0.8 * price, upper=40)
    for t in range(n):
        terms = [(level[t], 1), (release[t], 1), (spill[t], 1)] + [(level[t - 1], -1)] * (t > 0)
        b.row(terms, "==", rng.uniform(30, 90) + 80 * (t == 0), uncertain=True)
        b.row([(release[t], 1), (buy[t], 1), (spot[t], -1), (sold[t], -1)], "==", 0)
        b.vary(("costs", spot[t]), -0.8 * price[t])
    return b.plan()


def blending(n, rng):
    """Scrap of uncertain content is melted, and each element is then topped up or refined away."""
    b, elements = Builder(), n // 2
    content = rng.uniform(0.01, 0.1, (elements, n)) * (rng.random((elements, n)) < 3 / elements)
    scrap = b.variables(n, rng.uniform(200, 400, n), upper=300 / n, now=True)
    b.row([(scrap, 1)], "==", 100)
    add, refine = (b.variables(elements, rng.uniform(3e3, 9e3, elements)) for _ in range(2))
    for e, shares in enumerate(content):
        row = b.row([(scrap, shares), (add[e], 1), (refine[e], -1)], "==", 100 * shares.mean())
        for j in np.flatnonzero(shares):
            b.vary(("matrix", row, scrap[j]), shares[j])
    return b.plan()


def relief(n, rng):
    """Depots are opened and stocked. A disaster spoils some stock, and the towns need the rest."""
    b, need = Builder(), rng.uniform(20, 80, n + 1)
    opened = b.variables(n, rng.uniform(150, 350, n), 1, integer=True, now=True)
    stock = b.variables(n, rng.uniform(2, 3, n), now=True)
    distance = np.linalg.norm(rng.random((n, 1, 2)) - rng.random((n + 1, 2)), axis=2)
    ship, unmet = b.variables((n, n + 1), 8 * distance), b.variables(n + 1, 30)
    for i in range(n):
        b.row([(stock[i], 1), (opened[i], -3 * need.sum() / n)], "<=", 0)
        b.vary(("matrix", b.row([(ship[i], 1), (stock[i], -0.7)], "<=", 0), stock[i]), -0.7)
    for j in range(n + 1):
        b.row([(ship[:, j], 1), (unmet[j], 1)], ">=", need[j], uncertain=True)
    return b.plan()


# The largest sizes at which a free Gurobi takes 100, 30 and 10 scenarios.
SIZES = {
    production: (9, 30, 90),
    risk_averse: (8, 30, 90),
    transshipment: (4, 8, 14),
    assembly: (15, 50, 140),
    farmer: (6, 20, 60),
    expansion: (4, 8, 13),
    ramping: (9, 24, 72),
    inventory: (9, 30, 90),
    network: (4, 16, 44),
    staffing: (9, 24, 48),
    facilities: (3, 6, 10),
    commitment: (4, 5, 9),
    # No solver was tuned on these three.
    reservoir: (3, 13, 39),
    blending: (18, 62, 180),
    relief: (3, 7, 12),
}


def scenarios(typical, rng, batch, count):
    """Each instance has its own means, and its scenarios share a common factor."""
    means = typical * rng.uniform(0.7, 1.3, (batch, 1, len(typical)))
    common, own = (rng.normal(size=(batch, count, k)) for k in (1, len(typical)))
    return means * np.exp(0.1 * common + 0.25 * own)
