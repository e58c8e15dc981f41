"""Whether `read` does right by a file that a library wrote."""

from writers.models import difference, random_model

import argrad as ag


def verdict(library, path):
    """("read", ""), or "refused" or "wrong" and why. The file is named for its model's seed."""
    model = random_model(int(path.name.partition(".")[0]))
    try:
        problem = ag.problems.read(path)
    except ag.InputError as error:
        message = str(error.__cause__)
        if library == "glpk" and "OBJSENSE MAX" in message:  # it writes no sense
            stated = f"OBJSENSE {'MAX' if model.maximize else 'MIN'}\nROWS\n".encode()
            path.write_bytes(path.read_bytes().replace(b"ROWS\n", stated, 1))
            return verdict(library, path)
        is_due = (
            "the semi-" in message if model.has_semi else path.suffix == ".lp" and not model.plain
        )
        return "refused" if is_due else "wrong", message
    if model.has_semi:
        return "wrong", "a semi-continuous variable was taken for another kind"
    if library.startswith("pulp"):  # it leaves the constant out
        model = model._replace(offset=0)
    if library.endswith("cplex") and model.maximize and problem.sense == "min":
        model = model._replace(offset=-model.offset)  # it negates the costs, but not the constant
    wrong = difference(model, problem)
    return "wrong" if wrong else "read", wrong
