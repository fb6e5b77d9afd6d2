"""Copies of steps that keep some arrays elsewhere."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from .expressions import Affine, Apply, Buffer, Expr, Load
from .nodes import Nest, Store
from .tiles import Member


class Home(NamedTuple):
    buffer: Buffer
    address: Callable[[Affine], Affine] = lambda at: at


class Mover:
    """Gives buffers new homes. Expressions that were one object still are, and no others."""

    def __init__(self, homes: Mapping[Buffer, Home]) -> None:
        self._homes, self._done = homes, dict[Expr, Expr]()

    def step(self, step: Member) -> Member:
        if self._homes.keys().isdisjoint(load.buffer for load in (*step.loads, *step.places)):
            return step
        if isinstance(step, Nest):
            statements = [
                dataclasses.replace(x, stores=[Store(*map(self._moved, y)) for y in x.stores])
                for x in step.statements
            ]
            return Nest(step.domain, statements, step.registers)
        pairs = [(self._moved(a), self._moved(b)) for a, b in step.pairs]
        return dataclasses.replace(step, pairs=pairs, result=self._moved(step.result))

    def _moved(self, expr: Expr) -> Any:
        if expr not in self._done:
            self._done[expr] = self._move(expr, tuple(map(self._moved, expr.operands)))
        return self._done[expr]

    def _move(self, expr: Expr, operands: tuple[Expr, ...]) -> Expr:
        if operands == expr.operands and getattr(expr, "buffer", None) not in self._homes:
            return expr
        if isinstance(expr, Apply):
            return Apply(expr.op, operands, expr.dtype)
        assert isinstance(expr, Load)
        lookups = (x._replace(position=p) for x, p in zip(expr.lookups, operands, strict=True))
        buffer, address = self._homes.get(expr.buffer, Home(expr.buffer))
        return Load(buffer, expr.version, address(expr.at), tuple(lookups))
