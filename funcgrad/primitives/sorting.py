"""The order of elements. It has no derivative: sorted values are gathered by it."""

from __future__ import annotations

import math

import numpy as np

from ..ir import ArrayType, Equation, Operand, Primitive, bind
from ..ir.traits import Traits


def _comparisons(equation: Equation) -> float:
    (x,) = equation.operands
    return x.size * math.log2(1 + x.shape[-1])


argsort_p = Primitive("argsort", Traits(cost=_comparisons, linear=None, speculatable=False))
argsort_p.infer = lambda x: ArrayType(x.shape, np.dtype(np.int64))
argsort_p.evaluate = lambda x: np.argsort(x, kind="stable").astype(np.int64, copy=False)
argsort_p.batch = lambda size, operands, _: argsort(*operands)


def argsort(x: Operand) -> Operand:
    """The positions that sort the last axis. Equal elements keep their order, and NaN is last."""
    return bind(argsort_p, x)
