"""Finds a dependence between strips by listing addresses. It shares no logic with the tiler."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from .expressions import Load
from .nodes import Domain
from .tiles import Cut, Tiles

_MOST_ADDRESSES = 2**21


class _Access(NamedTuple):
    load: Load
    domain: Domain
    axis: int
    writes: bool

    def listed(self, cut: Cut) -> tuple[Any, Any]:
        """The addresses that lie in the buffer, and the strip that touches each."""
        at, indices = self.load.at, np.indices(self.domain)
        addresses = at.offset + sum(at.stride(k) * index for k, index in enumerate(indices))
        strips = np.minimum(indices[self.axis] // cut.length, cut.strips - 1)
        inside = np.logical_and(addresses >= 0, addresses < self.load.buffer.size)
        return np.extract(inside, addresses), strips[inside]


def has_race(tiles: Tiles) -> bool:
    """Whether a strip touches what another writes. Computed indices and large tiles are skipped."""
    shared = {x.buffer for member in tiles.members for x in member.places} - tiles.private.keys()
    found = defaultdict[Hashable, list[_Access]](list)
    for member, axis in tiles.members.items():
        places = set(member.places)
        for load in (*member.loads, *places):
            is_partial = any(x.buffer is tiles.number for x in load.loads())
            if load.buffer in shared and load.is_affine and not is_partial:
                access = _Access(load, member.domain, axis, load in places)
                found[load.buffer, load.lookups].append(access)
    count = sum(math.prod(x.domain) for accesses in found.values() for x in accesses)
    return count <= _MOST_ADDRESSES and any(_collide(each, tiles.cut) for each in found.values())


def _collide(accesses: list[_Access], cut: Cut) -> bool:
    writer = np.full(accesses[0].load.buffer.size, -1)
    listed = [access.listed(cut) for access in accesses]
    for access, (addresses, strips) in zip(accesses, listed, strict=True):
        if access.writes:
            writer[addresses] = strips
    return any(np.any((writer[x] >= 0) & (writer[x] != strips)) for x, strips in listed)
