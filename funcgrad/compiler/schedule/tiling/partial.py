"""Makes tiles of a group. A fold across them is kept for each, and finished in order afterwards."""

from __future__ import annotations

import dataclasses

from ...loop_ir.algebra import INT64, Algebra
from ...loop_ir.expressions import Affine, Buffer, Load, Lookup
from ...loop_ir.nodes import Nest, Statement, Store, neutral
from ...loop_ir.product import Product
from ...loop_ir.tiles import Member, Tiles
from ...target import CACHE_LINE
from .groups import Group


def as_tiles(group: Group) -> tuple[Tiles, list[Nest]]:
    """Also gives the nests that combine the partial results."""
    cut = group.cut()
    folds = _Folds(cut.tiles)
    members: dict[Member, int] = {}
    for member, axis in group.members.items():
        if isinstance(member, Nest):
            each = [folds.statement(x) if x in group.partial else x for x in member.statements]
            members[Nest(member.domain, each, member.registers)] = axis
        else:
            members[folds.product(member) if member in group.partial else member] = axis
    return Tiles(_merged(folds.clears), members, cut, folds.number.buffer), _merged(folds.combines)


class _Folds:
    def __init__(self, count: int) -> None:
        self.algebra, self.count = Algebra(), count
        self.number = self.algebra.load(Buffer(INT64, 1), Affine(0))
        self.clears: list[Statement] = []  # of a tile's own partial results
        self.combines: list[Statement] = []  # of them all, once the tiles have ended

    def statement(self, fold: Statement) -> Statement:
        assert fold.op is not None
        places = self._by_tile(fold.places, fold.op, starts=fold.starts)
        stores = [Store(place, x) for place, (_, x) in zip(places, fold.stores, strict=True)]
        return Statement(fold.domain, stores, fold.op)

    def product(self, product: Product) -> Product:
        (place,) = self._by_tile(product.places, "add", starts=not product.accumulates)
        return dataclasses.replace(product, result=place, accumulates=True)

    def _by_tile(self, places: list[Load], op: str, *, starts: bool) -> list[Load]:
        """The same places in the running tile's partial result."""
        algebra, total = self.algebra, places[0].buffer
        line = max(16, CACHE_LINE // total.dtype.itemsize)  # so that threads share none
        spacing = total.size + -total.size % line
        parts = Buffer(total.dtype, self.count * spacing)
        own = Lookup(self.number, spacing, self.count)
        nothing = algebra.constant(neutral(op, total.dtype), total.dtype)
        clear = Store(algebra.load(parts, Affine.along(0), [own]), nothing)
        part = algebra.load(parts, Affine(0, (spacing, 1)), version=1)
        combine = Store(algebra.load(total, Affine.along(1)), part)
        self.clears.append(Statement((spacing,), [clear]))
        self.combines.append(Statement((self.count, total.size), [combine], op, starts))
        return [algebra.load(parts, place.at, [*place.lookups, own]) for place in places]


def _merged(statements: list[Statement]) -> list[Nest]:
    domains = dict.fromkeys(statement.domain for statement in statements)
    return [Nest(domain, [s for s in statements if s.domain == domain]) for domain in domains]
