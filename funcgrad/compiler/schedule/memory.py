"""Gives each temporary a place: the stack, or an offset in the one arena that they share."""

from __future__ import annotations

import bisect
import heapq
from typing import NamedTuple

from ..loop_ir.expressions import Buffer, Load
from ..loop_ir.nodes import Block, Call, For, Subroutine, Swap, While, walk
from ..loop_ir.program import LoopProgram
from ..loop_ir.tiles import Tiles
from ..target import CACHE_LINE

_PAGE = 4096


class MemoryPlan(NamedTuple):
    """What is in none of these, nor an argument, is on the stack, where LLVM makes it registers."""

    offsets: dict[Buffer, int]
    arena_bytes: int
    pointers: list[Buffer]  # reached through an address in the arena, which may change
    has_tapes: bool


def plan_memory(program: LoopProgram) -> MemoryPlan:
    lifetimes = _Lifetimes()
    lifetimes.visit(program.body, program)
    for placed in (*program.arguments, *lifetimes.private):
        lifetimes.spans.pop(placed, None)
    tapes = [buffer for buffer in lifetimes.spans if buffer.is_tape]
    swaps = [tuple(node.targets()) for node in walk(program.body) if isinstance(node, Swap)]
    swapped = _live_together(swaps, lifetimes.spans)
    lifetimes.addressed.update(swapped)
    spans = {
        buffer: span
        for buffer, span in lifetimes.spans.items()
        if not buffer.is_tape
        and (buffer in lifetimes.addressed or len(lifetimes.users[buffer]) > 1)
    }
    shared = [tape for tape in tapes if len(lifetimes.users[tape]) > 1]
    return MemoryPlan(*pack(spans), shared + swapped, bool(tapes))


def _live_together(swaps: list[tuple[Buffer, ...]], spans: dict[Buffer, list[int]]) -> list[Buffer]:
    """Buffers that trade places each need their memory for as long as any of them. Gives all."""
    groups: dict[Buffer, list[Buffer]] = {}
    for pair in swaps:
        group = list({member: None for x in pair for member in groups.get(x, [x])})
        span = [min(spans[x][0] for x in group), max(spans[x][1] for x in group)]
        groups.update(dict.fromkeys(group, group))
        spans.update(dict.fromkeys(group, span))
    return list(groups)


class _Lifetimes:
    def __init__(self) -> None:
        self.spans: dict[Buffer, list[int]] = {}  # the first and last step, in order of the first
        self.users: dict[Buffer, set[object]] = {}  # functions
        self.addressed: set[Buffer] = set()  # large, or reached at an address that varies
        self.private: list[Buffer] = []
        self._loop_starts: dict[Buffer, int] = {}  # of finished loops in which it came to life
        self._step = 0

    def visit(self, block: Block, function: object) -> None:
        for node in block:
            start = self._step = self._step + 1
            for load in (*node.loads, *node.places):
                self._touch(load.buffer, function)
                if isinstance(node, Call) or _needs_address(load):
                    self.addressed.add(load.buffer)
            for buffer in node.targets():
                self._touch(buffer, function)
            if isinstance(node, Tiles):
                self.private += node.private
                self.addressed.update(node.targets())
            for inner in node.blocks():
                self.visit(inner, node if isinstance(node, Subroutine | Tiles) else function)
            if isinstance(node, For | While | Tiles):
                # A later pass needs what came from before, and tiles run in any order.
                for buffer in (*node.reads(), *node.writes()):
                    span = self.spans[buffer]
                    if span[0] <= start or isinstance(node, Tiles):
                        span[:] = min(span[0], start), self._step
                    else:
                        self._loop_starts[buffer] = start
                self._step += 1

    def _touch(self, buffer: Buffer, function: object) -> None:
        span = self.spans.setdefault(buffer, [self._step, 0])
        # What outlives its loop, such as a stack of rows, must survive every pass of it.
        span[:] = min(span[0], self._loop_starts.get(buffer, span[0])), self._step
        self.users.setdefault(buffer, set()).add(function)


def _needs_address(load: Load) -> bool:
    return bool(load.axes or load.lookups or load.buffer.size > 256)


def pack(spans: dict[Buffer, list[int]]) -> tuple[dict[Buffer, int], int]:
    """An offset for each buffer, by first fit as they come to life, and the bytes in all."""
    offsets: dict[Buffer, int] = {}
    gaps: list[tuple[int, int]] = []  # start and stop, ascending, none adjacent
    alive: list[tuple[int, int, int]] = []  # last step, start, stop
    end = 0
    for buffer, (first, last) in sorted(spans.items(), key=lambda item: item[1][0]):
        while alive and alive[0][0] < first:
            _free(gaps, *heapq.heappop(alive)[1:])
        size = _padded(buffer.nbytes)
        fits = (k for k, (start, stop) in enumerate(gaps) if stop - start >= size or stop == end)
        start, stop = (end, end) if (k := next(fits, None)) is None else gaps.pop(k)
        if start + size < stop:
            bisect.insort(gaps, (start + size, stop))
        offsets[buffer], end = start, max(end, start + size)
        heapq.heappush(alive, (last, start, start + size))
    return offsets, end


def _padded(nbytes: int) -> int:
    size = max(nbytes + -nbytes % CACHE_LINE, CACHE_LINE)
    # Arrays a whole number of pages apart would compete for the same few cache lines.
    return size + 3 * CACHE_LINE if size % _PAGE == 0 else size


def _free(gaps: list[tuple[int, int]], start: int, stop: int) -> None:
    k = bisect.bisect(gaps, (start, stop))
    if k < len(gaps) and gaps[k][0] == stop:
        stop = gaps.pop(k)[1]
    if k and gaps[k - 1][1] == start:
        start = gaps.pop(k := k - 1)[0]
    gaps.insert(k, (start, stop))
