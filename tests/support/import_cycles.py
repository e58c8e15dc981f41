"""A contract for import-linter. Its own `acyclic_siblings` misses a cycle through an `__init__`."""

from graphlib import CycleError, TopologicalSorter

from importlinter import Contract, ContractCheck, output


class AcyclicModules(Contract):
    """Imports inside functions and under TYPE_CHECKING count too."""

    def check(self, graph, verbose, **_):
        imports = {x: graph.find_modules_directly_imported_by(x) for x in sorted(graph.modules)}
        try:
            TopologicalSorter(imports).prepare()
        except CycleError as error:
            return ContractCheck(kept=False, metadata={"cycle": error.args[1][::-1]})
        return ContractCheck(kept=True)

    def render_broken_contract(self, check):
        output.print_error(" -> ".join(check.metadata["cycle"]))
