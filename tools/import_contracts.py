"""A contract for import-linter, whose own `acyclic_siblings` misses a cycle through `__init__`."""

import graphlib

from grimp import ImportGraph
from importlinter import Contract, ContractCheck, output


class NoCycles(Contract):
    """No module imports itself, through any number of others."""

    def check(self, graph: ImportGraph, verbose: bool) -> ContractCheck:
        importers = {x: graph.find_modules_that_directly_import(x) for x in sorted(graph.modules)}
        try:
            graphlib.TopologicalSorter(importers).prepare()
        except graphlib.CycleError as error:
            return ContractCheck(kept=False, metadata={"cycle": error.args[1]})
        return ContractCheck(kept=True)

    def render_broken_contract(self, check: ContractCheck) -> None:
        output.print_error(" -> ".join(check.metadata["cycle"]))
