"""The control-flow graph of a function: its blocks, its loops and its live variables."""

from __future__ import annotations

import enum
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field

RETURN = 0
"""The block that every `return` leads to. The function starts at the next one."""


class Kind(enum.Enum):
    CODE = enum.auto()
    BRANCH = enum.auto()  # on the top of the stack; it goes on to `[if false, if true]`
    NEXT = enum.auto()  # the head of a `for`; it goes on to `[body, exhausted]`
    YIELD = enum.auto()


@dataclass(eq=False)
class Block:
    """Straight code. A slot is the number of a local variable, or of a place on the stack."""

    kind: Kind = Kind.CODE
    line: int = 0
    successors: list[int] = field(default_factory=list)
    handlers: set[int] = field(default_factory=set)  # where its exceptions go
    reads: set[int] = field(default_factory=set)  # slots, before it assigns them
    assigns: set[int] = field(default_factory=set)
    stack: range = range(0)  # the slots that hold the stack as it starts


@dataclass(frozen=True)
class Loop:
    header: int
    members: frozenset[int]
    fence: frozenset[int]  # where a step ends: the header, and what is outside the loop
    assigns: frozenset[int]


class FlowGraph:
    def __init__(self, blocks: Sequence[Block]) -> None:
        self.blocks = blocks
        self._after = [[*block.successors, *block.handlers] for block in blocks]
        self._before: list[list[int]] = [[] for _ in blocks]
        for k in self.reach([RETURN + 1]):
            for successor in self._after[k]:
                self._before[successor].append(k)
        members = self._loop_members()
        self.raising = set(range(len(blocks))) - _flood([RETURN, *members], self._before, ())
        """The blocks from which the function can only raise."""
        self.loops = {header: self._loop(header, inside) for header, inside in members.items()}
        self.live = self._liveness()

    def reach(self, starts: Iterable[int], fence: Container[int] = ()) -> set[int]:
        """The blocks that control can get to from `starts`, without going past the fence."""
        return _flood(starts, self._after, fence)

    def in_other_fors(self, blocks: set[int]) -> set[int]:
        """The members of each `for` loop that has none of these blocks."""
        fors = (x for k, x in self.loops.items() if self.blocks[k].kind is Kind.NEXT)
        return {k for loop in fors if blocks.isdisjoint(loop.members) for k in loop.members}

    def decides_count(self, branch: int) -> bool:
        """Whether the branch decides only how long a loop runs, or whether to raise."""
        for successor in self.blocks[branch].successors:
            if successor in self.raising:
                return True
            if successor in self.loops and self.blocks[successor].kind is not Kind.NEXT:
                return True
            if any(branch in x.members and successor not in x.members for x in self.loops.values()):
                return True
        return False

    def _loop(self, header: int, members: set[int]) -> Loop:
        outside = set(range(len(self.blocks))) - members - self.raising
        assigns = frozenset(slot for k in members for slot in self.blocks[k].assigns)
        return Loop(header, frozenset(members), frozenset({header, *outside}), assigns)

    def _loop_members(self) -> dict[int, set[int]]:
        loops = {
            header: _flood(tails, self._before, {header}) | {header}
            for header, tails in self._back_edges().items()
        }
        # Up to 3.13, a `while` repeats its test at the bottom but `continue` goes to the one at
        # the top. That looks like two loops, of which the outer always passes through the inner.
        whiles = [k for k in loops if self.blocks[k].kind is not Kind.NEXT]
        for outer in sorted(whiles):
            inside = loops[outer]
            for inner in sorted(inside.intersection(whiles) - {outer}):
                fence = set(range(len(self.blocks))) - inside | {inner}
                if outer not in self.reach(self._after[outer], fence):
                    loops[inner] = loops.pop(outer)
                    break
        return loops

    def _back_edges(self) -> dict[int, list[int]]:
        """For each block that a depth-first search comes back to, the blocks that lead there."""
        found: dict[int, list[int]] = {}
        seen, path = {RETURN + 1}, {RETURN + 1: iter(self._after[RETURN + 1])}
        while path:
            tail = next(reversed(path))
            head = next(path[tail], None)
            if head is None:
                path.popitem()
            elif head in path:
                found.setdefault(head, []).append(tail)
            elif head not in seen:
                seen.add(head)
                path[head] = iter(self._after[head])
        return found

    def _liveness(self) -> list[set[int]]:
        """For each block, the slots whose values may still be read when it starts."""
        live = [block.reads | set(block.stack) for block in self.blocks]
        pending = list(range(len(self.blocks)))
        while pending:
            block = self.blocks[k := pending.pop()]
            later = [(live[j] - block.assigns, j) for j in block.successors]
            later += [(live[j], j) for j in block.handlers]
            needed = {
                slot for slots, j in later for slot in slots if slot not in self.blocks[j].stack
            }
            if not needed <= live[k]:
                live[k] |= needed
                pending += self._before[k]
        return live


def _flood(starts: Iterable[int], edges: Sequence[list[int]], fence: Container[int]) -> set[int]:
    found = set(starts)
    stack = [k for k in found if k not in fence]
    while stack:
        for k in edges[stack.pop()]:
            if k not in found:
                found.add(k)
                if k not in fence:
                    stack.append(k)
    return found
