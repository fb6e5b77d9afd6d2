"""Regrouping: an array that an unrolled loop made item by item, computed again as whole arrays.

Equations that are alike, and equally far from the result, become one with a lane for each. Those
that only move values become the indices of a gather. The originals are left for `prune`.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from .. import primitives as p
from ..ir import Equation, Operand, Trace, Var, current_trace, type_of
from ..ir.cse import operand_key
from ..ir.source import attributed_to
from ..options import current_options
from ..primitives.indexing import gather_p
from .batch import batch_equation

Places = np.ndarray[Any, Any]  # for each element of a value, its serial number in a `_Pool`

_FEWEST_LANES = 4
_LARGEST_LANE = 1024  # elements; an operation on more is worth its own code


class _Pool:
    """Numbers the elements of operands, so that any selection of them can be fetched at once."""

    def __init__(self) -> None:
        self._operands: list[Operand] = []
        self._starts = [0]

    def add(self, x: Operand) -> Places:
        self._operands.append(x)
        self._starts.append(self._starts[-1] + x.size)
        return np.arange(*self._starts[-2:]).reshape(x.shape)

    def take(self, places: Places) -> Operand:
        wanted, order = np.unique(places, return_inverse=True)
        owners = np.searchsorted(self._starts, wanted, "right") - 1
        found, firsts = np.unique(owners, return_index=True)
        pieces = [
            _elements(self._operands[k], part - self._starts[k])
            for k, part in zip(found, np.split(wanted, firsts[1:]), strict=True)
        ]
        # The constants go first, as one.
        constants = [x for x in pieces if not isinstance(x, Var)]
        is_traced = np.repeat([isinstance(x, Var) for x in pieces], [x.size for x in pieces])
        moved_to = np.argsort(np.argsort(is_traced, kind="stable"))
        parts: list[Operand] = [np.concatenate(constants)] if constants else []
        parts += [x for x in pieces if isinstance(x, Var)]
        whole = parts[0] if len(parts) == 1 else p.concatenate(parts, 0)
        return p.reshape(_elements(whole, moved_to[order.ravel()]), places.shape)


def _elements(x: Operand, positions: Places) -> Operand:
    if not isinstance(x, Var):
        return x.flat[positions]
    flat = p.reshape(x, (x.size,))
    is_whole = len(positions) == x.size and np.array_equal(positions, np.arange(x.size))
    return flat if is_whole else p.gather(flat, [positions], (0,))


def _moved(equation: Equation) -> Sequence[Operand]:
    """The operands whose elements it only moves, to places that are known."""
    if equation.primitive is gather_p and Var not in map(type, equation.operands[1:]):
        return equation.operands[:1]
    return equation.operands if equation.primitive.traits.rearranges else ()


def _can_join(equation: Equation) -> bool:
    return (
        hasattr(equation.primitive, "batch")
        and not (equation.primitive.traits.opaque or equation.primitive.traits.effect)
        and not any(equation.subprograms())
        and all(0 < y.size <= _LARGEST_LANE for y in equation.outputs)
        and not any(type_of(x).is_tape or not x.size for x in equation.operands)
    )


def _likeness(equation: Equation) -> tuple[Any, ...]:
    operands = tuple(
        (x.shape, x.dtype, type(x)) if x.size <= _LARGEST_LANE else operand_key(x)
        for x in equation.operands
    )
    return equation.primitive, equation.source, tuple(equation.params.items()), operands


def _steps(trace: Trace, result: Var) -> list[list[Equation]]:
    """What `result` needs, in order: lone moves, and groups of equations that can run as one."""
    distances = {result: 0}
    moves: dict[int, list[list[Equation]]] = defaultdict(list)
    groups: dict[int, dict[Hashable, list[Equation]]] = defaultdict(dict)
    for equation in reversed(trace.equations):
        if not (needed := [distances[y] for y in equation.outputs if y in distances]):
            continue
        distance = max(needed)
        if _moved(equation):
            moves[distance].append([equation])
        elif _can_join(equation):
            groups[distance].setdefault(_likeness(equation), []).append(equation)
            distance += 1
        else:
            continue
        for x in equation.operands:
            if isinstance(x, Var):
                distances[x] = max(distances.get(x, 0), distance)
    levels = reversed(range(max(distances.values()) + 1))
    return [step[::-1] for k in levels for step in (*groups[k].values(), *reversed(moves[k]))]


def _is_piecemeal(trace: Trace, x: Operand) -> bool:
    """Whether it comes from joining many parts."""
    while isinstance(x, Var) and (equation := trace.producer(x)) and equation.operands:
        if len(equation.operands) >= current_options().fewest_regrouped_parts:
            return True
        if len(_moved(equation) or equation.operands) > 1:
            break
        x = equation.operands[0]
    return False


def regrouped(result: Operand) -> Operand:
    """The same values, from fewer equations of the current trace if that is possible."""
    trace = current_trace()
    if trace is None or not isinstance(result, Var) or not _is_piecemeal(trace, result):
        return result
    pool = _Pool()
    known: dict[Hashable, Places] = {}

    def places(x: Operand) -> Places:
        if (key := operand_key(x)) not in known:
            known[key] = pool.add(x)
        return known[key]

    def lanes(column: Sequence[Operand]) -> tuple[Operand, bool]:
        if len(set(map(operand_key, column))) == 1:
            return column[0], False
        return pool.take(np.stack([places(x) for x in column])), True

    for step in _steps(trace, result):
        first = step[0]
        if moved := _moved(first):
            given = *map(places, moved), *first.operands[len(moved) :]
            known[first.outputs[0]] = np.asarray(first.primitive.evaluate(*given, **first.params))
        elif len(step) >= _FEWEST_LANES:
            with attributed_to(first.source):
                columns = zip(*(each.operands for each in step), strict=True)
                found = batch_equation(first, list(map(lanes, columns)), len(step))
            for k, (value, is_batched) in enumerate(found):
                numbers = pool.add(value)
                for lane, each in enumerate(step):
                    known[each.outputs[k]] = numbers[lane, ...] if is_batched else numbers
    return pool.take(places(result))
