"""Steps that are cut together: which of them it pays to join, and how finely to cut them."""

from __future__ import annotations

import math

from ....options import Options
from ...loop_ir.expressions import Buffer
from ...loop_ir.nodes import Block, Nest, Statement
from ...loop_ir.product import Product
from ...loop_ir.tiles import Cut, Member
from .accesses import Access, live_bytes, total_bytes
from .legality import Dependences

_ENOUGH_TILES, _MOST_TILES = 8, 64
_MOST_STRIPS = 256  # of a tile, whose partial sums are added one after another
_LEEWAY = 8  # by which the members' extents may differ, as a stencil's does from its input's
_WORK_OF_A_BYTE = 4  # to or from beyond the cache
_LEAST_PARTIAL_COST = 4  # above that of combining partial results, so that cutting those ends


class Group:
    """Steps that are to be cut together, each along an axis of about this `extent`."""

    def __init__(self, extent: int, options: Options) -> None:
        self.extent, self.options, self.work = extent, options, 0
        self.members: dict[Member, int] = {}  # in order, with the axis that each is cut along
        self.ahead: Block = []  # later steps that must now run before the members
        self.partial: dict[Statement | Product, Buffer] = {}  # what folds across tiles, into what
        self._accesses: list[list[Access]] = []  # of each member
        self._dependences = Dependences()
        self._shortest = 1  # the least length of a strip that suits the products
        self._resident: set[Buffer] = set()  # what products read or write whole in every strip

    def axes_for(self, member: Member) -> list[int]:
        """Those along which it might be cut. A nest's may be a little longer or shorter."""
        leeway = min(_LEEWAY, self.extent // 64) if isinstance(member, Nest) else 0
        return [axis for axis, n in enumerate(member.domain) if abs(n - self.extent) <= leeway]

    def admit(self, member: Member, axis: int) -> bool:
        """Add a step, cut along `axis`, if no strip would then depend on another and it pays."""
        if (footprint := self._dependences.footprint(member, axis)) is None:
            return False
        accesses, partial = footprint
        if any(self.options.partial_cost * x.size > member.work for x in partial.values()):
            return False
        shortest, resident = self._shortest, self._resident
        if isinstance(member, Product):
            length = _shortest_strip(member, axis, self.options)
            if not self._suits(member, accesses, length):
                return False
            shortest, resident = max(shortest, length), resident | _shared(accesses)
        # A strip may overflow the cache somewhat: a longer chain still spares more than it rereads.
        needed = self._strip_bytes([*self._accesses, accesses], shortest) + total_bytes(resident)
        if resident and needed > 2 * self.options.cache_bytes:
            return False
        self._shortest, self._resident = shortest, resident
        self._accesses.append(accesses)
        self._dependences.add(footprint)
        self.members[member] = axis
        self.partial |= partial
        self.work += member.work
        return True

    def _suits(self, product: Product, accesses: list[Access], length: int) -> bool:
        """Whether a product does as well in strips of this length as it would by itself."""
        whole = total_bytes(_shared(accesses))
        cut_up = total_bytes(x.buffer for x in accesses if not x.is_shared)
        partial = product.result.buffer.nbytes * accesses[-1].is_shared
        return (
            self.extent // length >= self._tiles_alone(product)
            and self._strip_bytes([accesses], length) + whole <= self.options.cache_bytes
            and 1.5 * _ENOUGH_TILES * partial <= cut_up
        )

    def _tiles_alone(self, product: Product) -> int:
        """How many threads a product must still be able to use."""
        return min(_ENOUGH_TILES, product.work // self.options.tile_work)

    def _strip_bytes(self, accesses: list[list[Access]], length: int) -> int:
        """The most that a strip of this length has in use at once."""
        return length * live_bytes(accesses) // self.extent

    def pays(self) -> bool:
        """Whether cutting is better than leaving the members as they are."""
        (first, *others) = self.members
        if isinstance(first, Product) and not others:
            # Threads share out the blocks of a product's result, unless those are few.
            count, rows, terms, columns = first.sides
            if not self.partial or count >= _ENOUGH_TILES or terms < 16 * max(rows, columns):
                return False
        cut, products = self.cut(), [x for x in self.members if isinstance(x, Product)]
        return cut.tiles > 1 and cut.strips >= max(map(self._tiles_alone, products), default=0)

    @property
    def gain(self) -> int:
        """The work that threads share, plus the cost of the memory traffic that strips spare."""
        cut, resident = self.cut(), total_bytes(self._resident)
        cut_up = [{x.buffer for x in each if not x.is_shared} for each in self._accesses]
        spared = sum(map(total_bytes, cut_up)) - total_bytes(set().union(*cut_up))
        added = 3 * cut.tiles * total_bytes(self.partial.values())
        if self._strip_bytes(self._accesses, cut.length) + resident > self.options.cache_bytes:
            added += cut.strips * resident
        return max(1, self.work + _WORK_OF_A_BYTE * (spared - added))

    def cut(self) -> Cut:
        """Tiles enough for the threads, in strips that fit the cache."""
        tiles = self._tile_count()
        length, room = math.ceil(self.extent / tiles), self.options.cache_bytes // 2
        if len(self.members) > 1:  # a lone step hands nothing on
            while length > 1 and self._strip_bytes(self._accesses, length) > room:
                length = math.ceil(length / 2)
        length = max(length, self._shortest)
        length += -length % self._unit(length)
        extents = [member.domain[axis] for member, axis in self.members.items()]
        whole, rest = divmod(min(extents), length)
        strips = max(1, whole + (rest >= math.gcd(length, 64)))  # no strip is less than a vector
        tiles = max(min(tiles, strips), math.ceil(strips / _MOST_STRIPS))
        return Cut(max(extents), length, strips, tiles)

    def _tile_count(self) -> int:
        options = self.options
        if self.work < options.least_tiled_work:
            return 1
        most = min(_MOST_TILES, self.work // options.tile_work)
        if partial := sum(buffer.size for buffer in self.partial.values()):
            paid = self.work // (max(options.partial_cost, _LEAST_PARTIAL_COST) * partial)
            # A tile beyond those that the threads need must be paid for many times over.
            most = min(most, max(min(paid, _ENOUGH_TILES), paid // 8))
        return 1 << (max(most, 1).bit_length() - 1)

    def _unit(self, length: int) -> int:
        """What a strip's length is a multiple of, so that it has whole vectors."""
        innermost = [x for x, axis in self.members.items() if axis == len(x.domain) - 1]
        nests = [x for x in innermost if isinstance(x, Nest)]
        if 4 * sum(x.work for x in nests if len(x.domain) > 1) > self.work:
            return 256  # short inner loops would not pay for the loops around them
        is_vectorised = length >= 32 or 16 * sum(x.work for x in nests) > self.work
        return 32 if length >= 128 else 16 if is_vectorised else 1


def _shortest_strip(product: Product, axis: int, options: Options) -> int:
    """Each strip passes over the whole of one matrix. This many positions pay for that."""
    for group, side in zip(product.groups[1:], product.sides[1:], strict=True):
        if axis in group:
            return math.ceil(4 * options.shortest_matmul_side * product.domain[axis] / side)
    return 1


def _shared(accesses: list[Access]) -> set[Buffer]:
    return {access.buffer for access in accesses if access.is_shared}
