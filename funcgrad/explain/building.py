"""Build the graph's nodes from a run, hiding the operations that the user did not write.

Broadcasts, casts and axes of length 1 are folded into edges, so derivatives still pass through
them. Integers, and whatever no input affects, appear as constants.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from ..ir import Source, has_derivative
from ..primitives.shape import reshape_p
from .influence import is_elementwise
from .naming import name_nodes
from .nodes import Edge, Node
from .run import Operation, Run, Value
from .wording import constant, expression, name_of_operation, written_operands


def build_nodes(
    run: Run, input_names: Sequence[str | None], output_names: Sequence[str | None], source: Source
) -> tuple[list[Node], dict[Value, Node]]:
    """The nodes in the order of the run, and the node of each value that is shown.

    An input or output without a name is left out.
    """
    inputs = {x: name for x, name in zip(run.inputs, input_names, strict=True) if name}
    outputs = {x: name for x, name in zip(run.outputs, output_names, strict=True) if name}
    variable = _variables(run, set(inputs))
    uses = _uses(run, variable, list(outputs))

    nodes = [Node("input", source, [x]) for x in inputs]
    owners = dict(zip(inputs, nodes, strict=True))
    names = {owners[x]: name for x, name in inputs.items()}
    folded: dict[Value, Value] = {}  # a value that is hidden -> the shown one that it comes from
    for operation in run.operations:
        shown = [x for x in operation.results if x in uses and x in variable]
        if not shown:
            continue
        if _is_implicit(operation):
            (before,), (after,) = operation.operands, shown
            drops_axes = after.array.ndim < before.array.ndim
            if drops_axes and uses[before] == 1 and before.producer and before in owners:
                node = owners[after] = owners.pop(before)  # as in x[0], a slice and then a reshape
                node._values[node._values.index(before)] = after
                continue
            if after not in outputs:
                folded[after] = folded.get(before, before)
                continue
        node = Node(name_of_operation(operation), operation.equation.source, shown, operation)
        for position in written_operands(operation):
            carried = folded.get(operation.operands[position], operation.operands[position])
            if carried in owners:
                node.edges.append(Edge(owners[carried], node, carried, position))
        owners.update(dict.fromkeys(shown, node))
        nodes.append(node)

    for output in outputs:
        if output not in owners:
            owners[output] = Node("constant", source, [output])
            nodes.append(owners[output])
    name_nodes(nodes, names, {owners[x]: name for x, name in outputs.items()})
    for node in nodes:
        node.expression = _expression(node)
    return nodes, owners


def _variables(run: Run, inputs: set[Value]) -> set[Value]:
    """The float and bool values that depend on an input or come from a loop."""
    for operation in run.operations:
        is_loop = "body" in operation.equation.params
        if is_loop or not inputs.isdisjoint(operation.operands):
            inputs.update(
                [
                    x
                    for x in operation.results
                    if has_derivative(x.array.dtype) or x.array.dtype == bool
                ]
            )
    return inputs


def _uses(run: Run, variable: set[Value], outputs: list[Value]) -> Counter[Value]:
    """How often each value is read on the way to the outputs."""
    uses = Counter(outputs)
    for operation in reversed(run.operations):
        if any(x in uses and x in variable for x in operation.results):
            for position in written_operands(operation):
                uses[operation.operands[position]] += 1
    return uses


def _is_implicit(operation: Operation) -> bool:
    primitive = operation.equation.primitive
    if primitive is reshape_p:
        before, after = operation.operands[0].array, operation.results[0].array
        return before.squeeze().shape == after.squeeze().shape
    return primitive.traits.implicit


def _expression(node: Node) -> str:
    operation = node._applied
    if operation is None:
        return ""
    edges = {edge._position: edge for edge in node.edges}
    alike = is_elementwise(operation)
    operands = [
        edges[k]._name if k in edges else constant(operation.operands[k].array, broadcasts=alike)
        for k in written_operands(operation)
        # A loop's integers are its counters.
        if node.steps is None or operation.operands[k].array.dtype.kind != "i"
    ]
    return expression(operation, operands, node._values[0].array.ndim)
