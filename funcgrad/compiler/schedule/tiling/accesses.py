"""What a step touches of each buffer while it is at one position of an axis."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from ...loop_ir.expressions import Buffer, Load
from ...loop_ir.nodes import Domain


class Slab(NamedTuple):
    """Seen as an array of shape `(outer, extent, stride)`, a buffer has the slabs `[:, i, :]`."""

    extent: int
    stride: int


def slab(load: Load, domain: Domain, axis: int) -> Slab | None:
    """The slabs of the load's buffer, if it stays within slab i at position i of the axis."""
    stride = load.at.stride(axis)
    if stride <= 0:
        return None
    period = stride * domain[axis]
    moves = [(load.at.stride(k), extent) for k, extent in enumerate(domain) if k != axis]
    moves += [(lookup.stride, lookup.extent) for lookup in load.lookups]
    # A move by whole periods stays in its slab.
    reaches = [step * (extent - 1) for step, extent in moves if step % period]
    least = load.at.offset % period + sum(reach for reach in reaches if reach < 0)
    return Slab(domain[axis], stride) if 0 <= least < stride - sum(map(abs, reaches)) else None


def _pattern(load: Load, domain: Domain, axis: int) -> Hashable:
    """How the address moves with the loops, whatever their order. `None` if not along the axis."""
    if not (load.is_affine and load.at.stride(axis)):
        return None
    steps = [(load.at.stride(k), n) for k, n in enumerate(domain) if k != axis]
    return load.at.stride(axis), load.lookups, *sorted(step for step in steps if step[0])


def _is_outermost(loads: list[Load], domain: Domain, axis: int) -> bool:
    """For loads of one pattern: whether a step along the axis takes them past all they touch."""
    at, offsets = loads[0].at, [load.at.offset for load in loads]
    reach = sum(abs(at.stride(k)) * (n - 1) for k, n in enumerate(domain) if k != axis)
    return max(offsets) - min(offsets) + reach < abs(at.stride(axis))


class Access(NamedTuple):
    """One step's reads of a buffer, or its writes. They may keep to slabs, or to one pattern."""

    buffer: Buffer
    writes: bool
    slab: Slab | None
    pattern: Hashable
    offsets: frozenset[int]
    extent: int  # of the axis
    is_outermost: bool

    @staticmethod
    def of(loads: list[Load], domain: Domain, axis: int, *, writes: bool) -> Access:
        slabs = {slab(load, domain, axis) for load in loads}
        patterns = {_pattern(load, domain, axis) for load in loads}
        return Access(
            loads[0].buffer,
            writes,
            slabs.pop() if len(slabs) == 1 else None,
            patterns.pop() if len(patterns) == 1 else None,
            frozenset(load.at.offset for load in loads),
            domain[axis],
            _is_outermost(loads, domain, axis),
        )

    @property
    def is_shared(self) -> bool:
        """Whether two positions of the axis may touch the same element."""
        return self.slab is None and self.pattern is None

    def stays_in_strip(self, other: Access) -> bool:
        """Whether neither depends on what the other does at another position."""
        if not (self.writes or other.writes) or (self.slab and self.slab == other.slab):
            return True
        writer, reader = (self, other) if self.writes else (other, self)
        is_alike = writer.pattern is not None and writer.pattern == reader.pattern
        # Past the end of one of the writer's rows lies the start of the next.
        overruns = reader.extent > writer.extent and not writer.is_outermost
        return is_alike and reader.offsets <= writer.offsets and not overruns


def by_buffer(loads: list[Load]) -> dict[Buffer, list[Load]]:
    found = defaultdict[Buffer, list[Load]](list)
    for load in loads:
        found[load.buffer].append(load)
    return found


def reads(loads: list[Load], domain: Domain, axis: int) -> list[Access]:
    return [Access.of(each, domain, axis, writes=False) for each in by_buffer(loads).values()]


def total_bytes(buffers: Iterable[Buffer]) -> int:
    return sum(buffer.nbytes for buffer in buffers)


def live_bytes(accesses: list[list[Access]]) -> int:
    """Given each step's accesses: the whole size of the cut buffers that are in use at once."""
    spans: dict[Buffer, list[int]] = {}
    for step, each in enumerate(accesses):
        for access in each:
            if not access.is_shared and not access.buffer.is_tape:
                spans.setdefault(access.buffer, [step, step])[1] = step
    return max(
        sum(buffer.nbytes for buffer, (first, last) in spans.items() if first <= step <= last)
        for step in range(len(accesses))
    )
