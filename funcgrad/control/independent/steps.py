"""Runs a loop's body for all of its steps at once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ... import primitives as p
from ...ir import Equation, Program, bind, interpret
from ...ir.traits import cost_of, is_speculatable
from ...options import current_options
from ...primitives.check import check_p
from ...primitives.indexing import gather_p, scatter_p
from ...primitives.linear import add_p, select_p, subtract_p
from ...primitives.shape import broadcast_p, reshape_p, transpose_p
from ...primitives.slicing import Mode, Window, update_p, window_p
from ..checkpoint import checkpoint_p
from ..cond import cond_p
from ..loops import LoopParams
from ..scan import scan_p
from ..while_loop import while_p
from . import access
from .access import Address
from .carries import Carried, Outcomes, Read, Update, merged
from .failures import Checks, certain_failure
from .lanes import DependentError, Lanes, Value, integer

Item = Value | Carried
InnerLoop = Callable[[Equation, Sequence[Item]], Program | None]

_FOLDS: dict[Any, Any] = {
    add_p: "add",
    subtract_p: "add",
    p.ELEMENTWISE[np.maximum]: "maximum",
    p.ELEMENTWISE[np.minimum]: "minimum",
}


class _Edited(NamedTuple):
    """A value as what was read from the carry, with an `addend` or with some windows set.

    Written back, it is just those changes. That makes a sum of `total[k] += x`.
    """

    read: Read
    addend: Value | None = None
    windows: tuple[tuple[Window, Value], ...] = ()


class AllSteps:
    def __init__(self, lanes: Lanes, inner_loop: InnerLoop) -> None:
        self.lanes, self.outcomes, self._inner_loop = lanes, Outcomes(lanes), inner_loop
        self.reads: list[Read] = []
        self.checks = Checks(lanes)
        self._edited: dict[Value, _Edited] = {}
        self._scalars: dict[Value, Value] = {}  # what a value is a broadcast of

    def run(self, program: Program, arguments: Sequence[Item], active: Value | None) -> list[Item]:
        """`active` says which steps get here. The others' results mean nothing."""
        return interpret(program, arguments, partial(self._apply, active), Value.constant)

    def _apply(self, active: Value | None, equation: Equation, items: list[Any]) -> Sequence[Item]:
        primitive, params = equation.primitive, equation.params
        has_carry = any(isinstance(x, Carried) for x in items)
        if primitive is checkpoint_p:
            raise DependentError
        if primitive is cond_p and (has_carry or items[0].batched or equation.has_effect):
            return self._branches(params["branches"], items[0], items[1:], active)
        if primitive is scan_p and (program := self._inner_loop(equation, items)) is not None:
            return self.run(program, items, active)
        if primitive.traits.call and not primitive.traits.custom_rule:
            return self.run(params["program"], items, active)
        if has_carry:
            return [self._on_carry(equation, items)]
        if primitive is check_p:
            self.checks.add(items[0], params["failure"], active)
            return []
        self._require_regular(equation, active)
        if primitive is gather_p and not items[0].batched and any(x.batched for x in items):
            return [
                access.read(self.lanes, items[0].operand, Address((*items[1:],), params["axes"]))
            ]
        results = self.lanes.apply(equation, items)
        self._note(equation, items, results)
        return results

    def _require_regular(self, equation: Equation, active: Value | None) -> None:
        """All steps must be able to run it, and take about as long."""
        inner = [each for x in equation.subprograms() for each in _every_equation(x)]
        if active is not None and not is_speculatable(equation):
            raise DependentError
        for each in (equation, *inner):
            is_loop = each.primitive is scan_p or each.primitive is while_p
            is_uneven = is_loop and LoopParams.of(each.params).length is None
            if is_uneven or each.primitive.traits.opaque or each.primitive is checkpoint_p:
                raise DependentError
            if each.primitive is check_p:
                self.checks.unordered.add(each.params["failure"].kind)

    def _branches(
        self, branches: Sequence[Program], index: Item, items: list[Item], active: Value | None
    ) -> list[Item]:
        """Every step runs every branch, so they must be cheap."""
        if isinstance(index, Carried):
            raise DependentError
        if index.form is not None and not index.form.terms:
            return self.run(branches[index.form.offset], items, active)
        ordinary = [branch for branch in branches if certain_failure(branch) is None]
        cost = sum(cost_of(equation) for branch in ordinary for equation in branch.equations)
        if not ordinary or cost > current_options().cheap_branch:
            raise DependentError
        lanes, results = self.lanes, None
        for number, branch in enumerate(branches):
            taken = lanes.bind("equal", index, integer(number))
            if (failure := certain_failure(branch)) is not None:
                is_vague = sum(each.has_effect for each in branch.equations) > 1
                self.checks.add(lanes.bind("invert", taken), failure, active, is_vague=is_vague)
                continue
            own = self.run(branch, items, lanes.both(active, taken))
            results = (
                own if results is None else [*map(partial(merged, lanes, taken), own, results)]
            )
        return results or []

    def _note(self, equation: Equation, items: list[Value], results: list[Value]) -> None:
        """Follow broadcast scalars, and what is done to a value from the carry."""
        primitive = equation.primitive
        if primitive is reshape_p or primitive is broadcast_p:
            scalar = self._scalars.get(items[0]) if items[0].type.shape else items[0]
            if scalar is not None:
                self._scalars[results[0]] = scalar
        found = [k for k, x in enumerate(items) if x in self._edited]
        if len(found) != 1:
            return
        read, addend, windows = edited = self._edited[items[found[0]]]
        if primitive is update_p and found == [0] and equation.params["mode"] == "set":
            is_row = not read.address.shape and (items[0].operand is read.result or bool(windows))
            if is_row and addend is None:
                window = equation.params["window"], items[1]
                self._edited[results[0]] = edited._replace(windows=(*windows, window))
        elif windows:
            return
        elif primitive is reshape_p:
            self._edited[results[0]] = edited
        elif addend is None and (primitive is add_p or (primitive is subtract_p and found == [0])):
            other = items[1 - found[0]]
            addend = other if primitive is add_p else self.lanes.bind("negative", other)
            self._edited[results[0]] = _Edited(read, addend)

    def _on_carry(self, equation: Equation, items: list[Any]) -> Item:
        primitive, params, (first, *rest) = equation.primitive, equation.params, items
        if primitive is select_p and isinstance(first, Value):
            condition = self._scalars.get(first) if first.type.shape else first
            if condition is not None:
                return merged(self.lanes, condition, *rest)
        if primitive in _FOLDS and primitive is not subtract_p and isinstance(first, Value):
            first, rest = rest[0], [first]
        if isinstance(first, Value) or any(isinstance(x, Carried) for x in rest):
            raise DependentError
        if primitive in _FOLDS and first.type.dtype != bool:
            values = self.lanes.bind("negative", *rest) if primitive is subtract_p else rest[0]
            return first.then(Update(_FOLDS[primitive], values))
        if primitive is gather_p:
            return self._read(first, Address((*rest,), params["axes"]))
        if primitive is window_p:
            return self._read(first, Address.of_window(params["window"]))
        if primitive is scatter_p:
            return self._write(
                first, Address((*rest[1:],), params["axes"]), rest[0], params["mode"]
            )
        if primitive is update_p:
            return self._write(first, Address.of_window(params["window"]), rest[0], params["mode"])
        raise DependentError

    def _read(self, carried: Carried, address: Address) -> Value:
        found = access.read(self.lanes, self.outcomes.of(carried), address)
        # A variable of its own, by which to tell at the end whether anything needed it.
        found = Value(
            bind(transpose_p, found.operand, axes=tuple(range(found.operand.ndim))), found.batched
        )
        self.reads.append(Read(carried, address, found.operand))
        self._edited[found] = _Edited(self.reads[-1])
        return found

    def _write(self, carried: Carried, address: Address, values: Value, mode: Mode) -> Carried:
        edited = self._edited.get(values) if mode == "set" else None
        if edited and edited.read.carried is carried and edited.read.address.key == address.key:
            for window, part in edited.windows:
                carried = carried.then(Update("set", part, address.within(self.lanes, window)))
            if edited.windows:
                return carried
            if edited.addend and address.has_no_repeats(carried.type.shape):
                values = self.lanes.bind("reshape", edited.addend, shape=values.type.shape)
                mode = "add"
        return carried.then(Update(mode, values, address))


def _every_equation(program: Program) -> list[Equation]:
    nested = (
        x
        for each in program.equations
        for inner in each.subprograms()
        for x in _every_equation(inner)
    )
    return [*program.equations, *nested]
