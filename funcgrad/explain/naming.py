"""Names for nodes: the user's own variables where the source shows them, else t1, t2, ..."""

from __future__ import annotations

import ast
import functools
import itertools
from collections import Counter

from ..ir import Source
from .nodes import Node

_OPERATIONS: dict[type, tuple[str, ...]] = {
    ast.Add: ("add",),
    ast.Sub: ("subtract",),
    ast.Mult: ("multiply",),
    ast.Div: ("divide",),
    ast.Pow: ("power", "square"),
    ast.MatMult: ("matmul",),
    ast.USub: ("negative",),
    ast.Subscript: ("index",),
}


def name_nodes(nodes: list[Node], inputs: dict[Node, str], outputs: dict[Node, str]) -> None:
    """Give each node a name of its own. A variable that is assigned again becomes `x#2`."""
    unfinished = {
        e.operand for node in nodes for e in node.edges if e.operand.source == node.source
    }
    assignments: dict[Source, tuple[str, tuple[str, ...]]] = {}
    seen: Counter[str] = Counter()
    for node in nodes:
        name = inputs.get(node, "")
        if not name and node not in unfinished:
            if node.source not in assignments:
                assignments[node.source] = _assignment(node.code)
            variable, operations = assignments[node.source]
            name = variable if node.operation in operations else ""
        name = name or outputs.get(node, "")
        seen[name] += 1
        node.name = f"{name}#{seen[name]}" if name and seen[name] > 1 else name
    temporaries = (name for k in itertools.count(1) if (name := f"t{k}") not in seen)
    for node in nodes:
        node.name = node.name or next(temporaries)


@functools.lru_cache(1024)
def _assignment(code: str) -> tuple[str, tuple[str, ...]]:
    """The variable that a line assigns, and the operations that may be its last."""
    try:
        statements = ast.parse(code).body
    except (SyntaxError, ValueError, RecursionError):  # part of a longer statement
        return "", ()
    match statements:
        case [ast.Assign(targets=[ast.Name(id=variable)], value=value)]:
            last, parts = _operations(value), list(ast.walk(value))
            # In `c = helper(a + b) + 1`, both sums look like the last of their line.
            calls = any(isinstance(part, ast.Call) for part in parts)
            if not calls or sum(_operations(part) == last for part in parts) == 1:
                return variable, last
    return "", ()


def _operations(part: ast.AST) -> tuple[str, ...]:
    match part:
        case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)):
            return ("loop",) if name in ("fori_loop", "while_loop") else (name,)
        case ast.BinOp(op=op) | ast.UnaryOp(op=op):
            return _OPERATIONS.get(type(op), ())
    return _OPERATIONS.get(type(part), ())
