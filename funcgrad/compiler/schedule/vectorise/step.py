"""One step of a loop, run on symbols: what it leaves at each address, from what it found."""

from __future__ import annotations

from collections import defaultdict

from ....ir import Failure
from ...loop_ir.algebra import BOOL, INT64, Algebra
from ...loop_ir.expressions import Affine, Apply, Buffer, Constant, Expr, Load
from ...loop_ir.nodes import Assert, Block, For, Statement, Switch
from .addresses import Address, Guard, Linear


class Step:
    def __init__(self, loop: For, *, backwards: bool) -> None:
        self.algebra = algebra = Algebra()
        self.guard, self.index = Guard(algebra, loop.count), loop.index
        self.memory: dict[Address, Expr] = {}
        self.found: dict[Expr, Address] = {}  # the loads of what was there before the step
        self.checks: list[tuple[Expr, Failure]] = []
        self.stale: set[Address] = set()  # stored to after a store elsewhere has followed its load
        self._is_conditional = False
        self._stores: defaultdict[Buffer, list[Address]] = defaultdict(list)
        self._loaded_at: dict[Address, int] = {}
        self._done: dict[Expr, Expr] = {}
        self.count = self.guard.count = self._value(loop.count)
        self.number = algebra.position(Affine.along(0))
        if backwards:
            last = algebra.apply("subtract", self.count, algebra.constant(1, INT64))
            self.number = algebra.apply("subtract", last, self.number)
        self._is_conditional = any(isinstance(node, Assert | Switch) for node in loop.body)
        self._run(loop.body, None)

    def _run(self, block: Block, taken: Expr | None) -> None:
        for node in block:
            self._done = {}
            if isinstance(node, Statement):
                self._statement(node)
            elif isinstance(node, Assert):
                self._assert(self._value(node.condition), node.failure, taken)
            else:
                assert isinstance(node, Switch)
                self._switch(node, taken)

    def _statement(self, statement: Statement) -> None:
        stores = [(self._address(place), self._value(x)) for place, x in statement.stores]
        for address, x in stores:
            value = self.algebra.apply(statement.op, self._read(address), x) if statement.op else x
            earlier = self._stores[address.buffer]
            if any(
                other != address for other in earlier[self._loaded_at.pop(address, len(earlier)) :]
            ):
                self.stale.add(address)
            earlier.append(address)
            self.memory[address] = value

    def _assert(self, holds: Expr, failure: Failure, taken: Expr | None) -> None:
        algebra = self.algebra
        if taken is None or not isinstance(holds, Constant):
            holds = self.guard.remaining(holds)
        if taken is not None:
            holds = algebra.apply("select", taken, holds, algebra.constant(True, BOOL))
        if not (isinstance(holds, Constant) and holds.value):
            self.checks.append((holds, failure))

    def _switch(self, switch: Switch, taken: Expr | None) -> None:
        """Run every branch, and select among what they leave."""
        apply, choice, before = self.algebra.apply, self._value(switch.choice), self.memory
        truth = choice.operands[0] if getattr(choice, "op", None) == "convert" else choice
        merged: dict[Address, Expr] = {}
        for number, branch in enumerate(switch.branches):
            if truth.dtype == BOOL and len(switch.branches) == 2:
                chosen = truth if number else apply("invert", truth)
            else:
                chosen = apply("equal", choice, self.algebra.constant(number, INT64), dtype=BOOL)
            self.memory = dict(before)
            self._run(branch, chosen if taken is None else apply("bitwise_and", taken, chosen))
            for address in {**merged, **self.memory} if number else ():
                sides = (x.get(address) or self._original(address) for x in (self.memory, merged))
                self.memory[address] = apply("select", chosen, *sides)
            merged = self.memory

    def _original(self, address: Address) -> Load:
        self.found[load := address.load(self.algebra)] = address
        return load

    def _read(self, address: Address) -> Expr:
        self._loaded_at.setdefault(address, len(self._stores[address.buffer]))
        return self.memory.get(address) or self._original(address)

    def _value(self, expr: Expr) -> Expr:
        if expr not in self._done:
            if isinstance(expr, Load):
                found = (
                    self.number if expr.buffer is self.index else self._read(self._address(expr))
                )
            elif isinstance(expr, Apply):
                found = self.algebra.apply(
                    expr.op, *map(self._value, expr.operands), dtype=expr.dtype
                )
            else:
                assert isinstance(expr, Constant)
                found = self.algebra.constant(expr.value, expr.dtype, absent=expr.absent)
            self._done[expr] = found
        return self._done[expr]

    def _address(self, load: Load) -> Address:
        regular, lookups = Linear((), load.at.offset), []
        for lookup in load.lookups:
            position = self._value(lookup.position)
            # A branch or a check may be why a position is in bounds, and here they come too late.
            is_unproven = self._is_conditional and not load.buffer.is_tape
            if (linear := self.guard.linear(position)) is None:
                position = self._clamped(position, lookup.extent) if is_unproven else position
                lookups.append(lookup._replace(position=position))
                continue
            if is_unproven:
                self.guard.require_inside(linear, lookup.extent)
            regular = self.guard.plus(regular, linear, lookup.stride)
        return Address(load.buffer, regular, tuple(lookups))

    def _clamped(self, position: Expr, extent: int) -> Expr:
        apply, constant = self.algebra.apply, self.algebra.constant
        return apply(
            "minimum", apply("maximum", position, constant(0, INT64)), constant(extent - 1, INT64)
        )
