from argrad.relax._transport_host import on_host


def solve(settings, *inputs):
    return on_host("solve", settings, *inputs)


def pull_back(epsilon, tol, plan, upstream):
    return on_host("pull_back", (epsilon, min(tol, 1e-6) / 100), plan, upstream)
