"""Which steps may be cut together: no strip may depend on what another does."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from ...loop_ir.expressions import Buffer
from ...loop_ir.nodes import Nest, Statement
from ...loop_ir.product import Product
from ...loop_ir.stream import Stream
from ...loop_ir.tiles import Member
from .accesses import Access, reads


class Footprint(NamedTuple):
    """What a step touches if it is cut along one axis."""

    accesses: list[Access]  # its reads, and then its writes
    partial: dict[Statement | Product, Buffer]  # what folds across tiles, into what


class Dependences:
    """The accesses of the steps that are cut together so far."""

    def __init__(self) -> None:
        self._by_buffer = defaultdict[Buffer, list[Access]](list)

    def footprint(self, member: Member, axis: int) -> Footprint | None:
        """That of a further step, if it may be cut along this axis with the others."""
        if not _can_be_cut(member, axis):
            return None
        writers = member.stored if isinstance(member, Nest) else [member]
        written = {x: Access.of(x.places, member.domain, axis, writes=True) for x in writers}
        partial = {x: access.buffer for x, access in written.items() if access.is_shared}
        if any(isinstance(x, Statement) and x.op is None for x in partial):
            return None
        accesses = [*reads(member.loads, member.domain, axis), *written.values()]
        if not all(old.stays_in_strip(x) for x in accesses for old in self._by_buffer[x.buffer]):
            return None
        return Footprint(accesses, partial)

    def add(self, footprint: Footprint) -> None:
        for access in footprint.accesses:
            self._by_buffer[access.buffer].append(access)


def _can_be_cut(member: Member, axis: int) -> bool:
    if isinstance(member, Product):
        return axis not in member.groups.columns[1:]  # the result's must stay adjacent
    runs_along = member.has_running_fold and axis == len(member.domain) - 1
    # A stream's domain is only a bound on its count.
    return not (isinstance(member, Stream) or member.is_sequential(axis) or runs_along)
