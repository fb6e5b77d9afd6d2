"""A graph as boxes and arrows, folded to a readable size. Every output format starts here."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from typing import Literal, NamedTuple

from .nodes import Edge, Node
from .nonfinite import NonFinite
from .run import Loop
from .wording import listed, short_source, summary

Role = Literal["input", "operation", "result", "folded", "hides", "nonfinite"]

_MOST_PARALLEL = 3
_HIDES = "0 * inf taken as 0"


class Box(NamedTuple):
    role: Role
    heading: str
    value: str
    gradient: str
    source: str
    notes: list[str]


class Arrow(NamedTuple):
    start: int  # positions among the boxes
    end: int
    is_live: bool
    operand: str = ""
    derivative: str = ""


class Diagram(NamedTuple):
    boxes: list[Box]
    arrows: list[Arrow]


def build_diagram(
    nodes: list[Node], results: list[Node], nonfinite: NonFinite | None, max_nodes: int
) -> Diagram:
    culprit = None if nonfinite is None else nonfinite.node
    groups = _fold(nodes, results, culprit, max_nodes)
    places = {node: k for k, group in enumerate(groups) for node in group}
    ends = set(results)
    boxes = [
        _folded_box(group) if group[1:] else _box(group[0], group[0] in ends, nonfinite)
        for group in groups
    ]
    bundles: defaultdict[tuple[int, int], list[Edge]] = defaultdict(list)
    for node in nodes:
        for edge in node.edges:
            if places[edge.operand] != places[node]:
                bundles[places[edge.operand], places[node]].append(edge)
    arrows = []
    for (start, end), edges in bundles.items():
        if groups[start][1:] or groups[end][1:] or len(edges) > _MOST_PARALLEL:
            arrows.append(Arrow(start, end, any(edge._is_live for edge in edges)))
            continue
        for edge in edges:
            label = "" if (slope := edge.derivative) is None else summary(slope)
            arrows.append(Arrow(start, end, edge._is_live, edge._name, label))
    return Diagram(boxes, arrows)


def _fold(
    nodes: list[Node], results: list[Node], culprit: Node | None, max_nodes: int
) -> list[list[Node]]:
    """Keep the nodes that matter most, and gather the others by their source line."""
    if len(nodes) <= max_nodes:
        return [[node] for node in nodes]
    inputs = [node for node in nodes if node.operation == "input"]
    marked = [node for node in nodes if node.hides_infinity or node.steps is not None]
    share = max_nodes // 8
    kept = {culprit, *results[: share or 1], *inputs[: 2 * share], *marked[:share]}
    rest = [node for node in nodes if node not in kept and node.operation != "input"]
    lines = {source: k for k, source in enumerate(dict.fromkeys(node.source for node in rest))}
    room = max(1, max_nodes - len(kept) - 1)
    groups: defaultdict[Hashable, list[Node]] = defaultdict(list)
    for node in nodes:
        if node in kept or node.operation == "input":
            groups[node if node in kept else "inputs"].append(node)
        else:
            groups[lines[node.source] * room // len(lines)].append(node)
    return list(groups.values())


def _box(node: Node, is_result: bool, nonfinite: NonFinite | None) -> Box:
    is_input = node.operation == "input"
    role: Role = "input" if is_input else "result" if is_result else "operation"
    notes, applied = [], node._applied
    if isinstance(applied, Loop):
        notes.append(f"{applied.count:,} step{'s' * (applied.count != 1)}")
    elif applied is not None and "rule" in applied.equation.params:
        notes.append(f"{applied.equation.primitive} rule")
    if any(x.is_limit for x in node._values):
        notes = [*notes, "a limit at a singular point"]
    if node.hides_infinity:
        steps = f" in step {listed(applied.hiding_steps)}" if isinstance(applied, Loop) else ""
        role, notes = "hides", [*notes, _HIDES + steps]
    if nonfinite is not None and nonfinite.node is node:
        steps = f" in step {nonfinite.steps[0]}" if nonfinite.steps else ""
        role = "nonfinite"
        notes.append(f"first {summary(nonfinite.value)}, {nonfinite.direction}{steps}")
    source = "" if is_input else short_source(node.source)
    value, gradient = summary(node.value), summary(node.gradient)
    return Box(role, node._heading(), value, gradient, source, notes)


def _folded_box(group: list[Node]) -> Box:
    if group[0].operation == "input":
        return Box("folded", f"{len(group):,} more inputs", "", "", "", [])
    first, *others = dict.fromkeys(node.source for node in group)
    source = short_source(first) + (f" and {len(others):,} more lines" if others else "")
    notes = [listed(list(dict.fromkeys(node.operation for node in group)))]
    if hiding := sum(node.hides_infinity for node in group):
        notes.append(f"{_HIDES} in {hiding:,}")
    return Box("folded", f"{len(group):,} operations, folded", "", "", source, notes)
