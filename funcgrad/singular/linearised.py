"""A solver's results as series, to first order. That serves a singular point that is outside it."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..ir import ArrayType, Equation, Primitive, Program, bind, evaluate, rebind, record, type_of
from ..ir.flags import spread
from .series import NoSeriesError, Series
from .series.arithmetic import CONSTANT, combined
from .series.interpreter import tangents_of
from .watch import count_any_ties


def linearised(equation: Equation, operands: Sequence[Any]) -> list[Any]:
    """It gives up at a tape, a pole of the operands, or a tie in the solver."""
    if any(type_of(x).is_tape for x in (*equation.operands, *equation.outputs)):
        raise NoSeriesError
    moving = [x for x in operands if isinstance(x, Series)]
    point = [np.asarray(x.standard()) if isinstance(x, Series) else x for x in operands]
    orders = sorted({order for x in moving for order in x.orders} - {CONSTANT})
    for x in moving:
        x.need_more(x.is_unknown())
    if not orders:
        return rebind(equation, point)
    call = equation.primitive, tuple(equation.params.items()), tuple(map(type_of, point))
    rule = tangents_of(*call, tuple(isinstance(x, Series) for x in operands))
    if rule is None or orders[0] < CONSTANT or evaluate(_ties(*call), point)[0]:
        raise NoSeriesError

    results: list[Any] = rebind(equation, point)
    end, (program, has_slope) = combined(orders[0], orders[0]), rule
    for order in (x for x in orders if x < end):
        slopes: list[Any] = evaluate(program, [*point, *(x.term(order) for x in moving)])
        for k, slope in enumerate(spread(slopes, has_slope)):
            if slope is not None:
                y = Series.of(results[k], moving[0].precision)
                results[k] = y + y.holding({order: slope}) + y.remainder(end)
    return results


@functools.lru_cache(maxsize=16)
def _ties(primitive: Primitive, params: tuple[Any, ...], types: tuple[ArrayType, ...]) -> Program:
    return count_any_ties(record(lambda *xs: bind(primitive, *xs, **dict(params)), types))
