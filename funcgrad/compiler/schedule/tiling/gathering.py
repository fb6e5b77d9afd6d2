"""Chooses which steps to cut together, and along which axis."""

from __future__ import annotations

from typing import NamedTuple

from ....options import Options
from ...loop_ir.expressions import Buffer
from ...loop_ir.nodes import Block, Node
from ...loop_ir.tiles import Member
from .accesses import total_bytes
from .groups import Group


class _Effects(NamedTuple):
    node: Node
    reads: set[Buffer]
    writes: set[Buffer]

    def conflicts(self, others: list[_Effects]) -> bool:
        return any(
            self.writes & x.writes or self.writes & x.reads or self.reads & x.writes for x in others
        )


def best_group(nodes: Block, options: Options) -> Group | None:
    """The group that gains most, of those that start with the first of these."""
    first, best = nodes[0], None
    if not isinstance(first, Member) or first.work < options.least_tiled_work // 20:
        return None
    steps = [_Effects(node, set(node.reads()), set(node.writes())) for node in nodes]
    for axis in range(len(first.domain)):
        if (group := _gather(steps, axis, options)) and group.pays():
            # An outer axis leaves the inner loops whole, so another must gain clearly.
            margin = 1.5 if axis == len(first.domain) - 1 else 1.1
            best = group if best is None or group.gain > margin * best.gain else best
    return best


def _gather(steps: list[_Effects], axis: int, options: Options) -> Group | None:
    """Take each step that can be cut alike, if those that it waits for can go first."""
    first = steps[0].node
    assert isinstance(first, Member)
    group = Group(first.domain[axis], options)
    if not group.admit(first, axis):
        return None
    admitted, behind = steps[:1], list[_Effects]()
    for step in steps[1:]:
        node, awaited = step.node, list[_Effects]()
        if isinstance(node, Member) and (axes := group.axes_for(node)):
            for earlier in reversed(behind):
                if earlier.conflicts([step, *awaited]):
                    awaited.insert(0, earlier)
            can_go = (isinstance(x.node, Member) and not x.conflicts(admitted) for x in awaited)
            if all(can_go) and any(group.admit(node, axis) for axis in axes):
                admitted.append(step)
                group.ahead += [x.node for x in awaited]
                behind = [x for x in behind if x.node not in group.ahead]
                continue
        behind.append(step)
    if len(admitted) > 1 and _belongs_later(admitted[-1], admitted[:-1], behind, options):
        return _gather(steps[: steps.index(admitted[-1])], axis, options)
    return group


def _belongs_later(
    step: _Effects, group: list[_Effects], behind: list[_Effects], options: Options
) -> bool:
    """Whether a step hands far more to those left behind than it takes from its group."""
    taken = step.reads & {buffer for x in group for buffer in x.reads | x.writes}
    given = step.writes & {
        buffer for x in behind if isinstance(x.node, Member) for buffer in x.reads
    }
    return total_bytes(given) > max(2 * total_bytes(taken), options.cache_bytes)
