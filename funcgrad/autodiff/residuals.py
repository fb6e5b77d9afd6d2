"""What one step of a loop saves for the backward pass, and what that pass computes again.

The choice is a minimum cut between the step's carry and the values that the backward pass
reads. Cutting a variable costs its bytes, and repeating a costly equation has a price in bytes.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from ..ir import ArrayType, Equation, Program, Var
from ..ir.tapes import HEADER_BYTES
from ..ir.traits import cost_of, is_speculatable
from ..lazy import importing

FEW_STEPS = 4
"""What a loop of unknown length is taken to run for. Betting on more could cost without bound."""

_FREE_OPERATIONS = 512  # so many fit in registers, where repeating them beats memory
_OPERATIONS_PER_BYTE = 8
_FEW_ELEMENTS, _SCALAR_INSTRUCTIONS_PER_BYTE = 4, 2  # without vectors, an exp is worth saving
_UNCUTTABLE = 2**30  # SciPy's capacities have 32 bits

Edges = dict[tuple[Hashable, Hashable], float]


def choose_residuals(
    equations: Sequence[Equation],
    needed: Sequence[Var],
    prices: Mapping[Var, float],
) -> tuple[list[Var], list[Equation]]:
    """The variables to save, and the equations that give the `needed` ones from them.

    A variable costs its bytes, or its `prices`. Those that cost nothing are never computed again.
    """
    free = {var for var, price in prices.items() if not price}
    edges: Edges = {(var, "sink"): math.inf for var in needed if var not in free}
    reached = {var: None for var in needed if var not in free}
    producers: dict[Var, int] = {}
    for position, equation in reversed(list(enumerate(equations))):
        if outputs := [var for var in equation.outputs if var in reached]:
            producers.update(dict.fromkeys(outputs, position))
            edges["source", position] = _price_of_repeating(equation)
            operands = [x for x in equation.operands if isinstance(x, Var) and x not in free]
            reached.update(dict.fromkeys(operands))
            edges.update({(var, position): math.inf for var in operands})
    for var in reached:
        edges[producers.get(var, "source"), var] = prices.get(var, bytes_of(var.type))
    sink_side = _sink_side(edges) if reached else set()

    wanted = dict.fromkeys(needed)
    repeated = []
    for position, equation in reversed(list(enumerate(equations))):
        if position in sink_side and not wanted.keys().isdisjoint(equation.outputs):
            repeated.append(equation)
            for var in equation.outputs:
                wanted.pop(var, None)
            wanted.update({x: None for x in equation.operands if isinstance(x, Var)})
    return list(wanted), repeated[::-1]


def bytes_of(type: ArrayType) -> float:
    """What saving a value takes, or is taken to.

    A tape never holds more than its loop computed, while the inputs to make it again may be far
    larger than that. So it counts as short and narrow, and comes with its length and address.
    """
    if type.is_tape:
        return 2 * HEADER_BYTES + FEW_STEPS * min(bytes_of(type.row), 32)
    return type.size * type.dtype.itemsize


def spread_prices(program: Program, prices: Sequence[float]) -> dict[Var, float]:
    """What keeping each variable costs: its bytes, or less if what it comes from costs less."""
    priced = dict(zip(program.inputs, prices, strict=True))
    for equation in program.equations:
        sources = sum(priced[x] for x in equation.operands if isinstance(x, Var))
        priced.update({y: min(sources, bytes_of(y.type)) for y in equation.outputs})
    return priced


def _price_of_repeating(equation: Equation) -> float:
    traits, size = equation.primitive.traits, equation.outputs[0].size
    if traits.elementwise and traits.instructions > 1 and size <= _FEW_ELEMENTS:
        return size * traits.instructions / _SCALAR_INSTRUCTIONS_PER_BYTE
    if traits.fusible and is_speculatable(equation):
        return 0
    return max(0, cost_of(equation) - _FREE_OPERATIONS) / _OPERATIONS_PER_BYTE


def _sink_side(edges: Edges) -> set[Hashable]:
    """The nodes on the side of "sink" in the minimum cut that lies closest to it."""
    with importing:
        from scipy.sparse import csgraph, csr_array

    nodes = list(dict.fromkeys(["source", "sink", *(node for edge in edges for node in edge)]))
    numbers = {node: number for number, node in enumerate(nodes)}
    tails, heads = np.array([[numbers[node] for node in edge] for edge in edges], np.int32).T
    prices = np.array(list(edges.values()), float)
    # No cut costs more than saving all that can be saved, which is scaled to fit the capacities.
    bound = sum(x for (_, head), x in edges.items() if isinstance(head, Var) and x < math.inf)
    unit = max(1, 4 * bound / _UNCUTTABLE)
    prices = np.where(np.isinf(prices), _UNCUTTABLE, np.minimum(prices, bound + 1) / unit)
    graph = csr_array((np.ceil(prices).astype(np.int32), (tails, heads)), (len(nodes),) * 2)
    unsaturated = (graph - csgraph.maximum_flow(graph, 0, 1).flow) > 0
    side = csgraph.breadth_first_order(unsaturated.T, 1, return_predecessors=False)
    return {nodes[number] for number in side}
