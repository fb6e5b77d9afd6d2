"""Sums of products over a sliding window, which convolutions and filters are made of."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np

from .. import primitives as p
from ..frontend.numpy.support import UNROLLED_STEPS, Array, filled, folded, part, positions
from ..frontend.tracer.conversion import new_array
from ..ir import Var


def along(x: Array, index: Array, axis: int) -> Array:
    """`np.take` with a vector of indices, which are clamped and not checked."""
    rows: Array = new_array(p.gather(x.operand, [index.operand], (axis,)))
    return np.moveaxis(rows, 0, axis)


def sliding(x: Array, kernel: Array, product: Any = np.multiply) -> Array:
    """The sum of products at each place where the kernel fits, in memory like that of `x`."""
    shape = tuple(n - m + 1 for n, m in zip(x.shape, kernel.shape, strict=True))
    total = filled(shape, 0, x.dtype)
    if kernel.size <= UNROLLED_STEPS:
        known = kernel.operand
        for tap in itertools.product(*map(range, kernel.shape)):
            weight = kernel[tap] if isinstance(known, Var) else new_array(known[(*tap, ...)])
            window = tuple(slice(k, k + n) for k, n in zip(tap, shape, strict=True))
            total = total + product(weight, x[window])
        return total

    axis = next(k for k, m in enumerate(kernel.shape) if m > 1)
    length, rest = kernel.shape[axis], kernel.shape[axis + 1 :]
    stride = max(1, UNROLLED_STEPS // 4 // math.prod(rest))
    count, reach = length // stride, positions((shape[axis] + stride - 1,))
    blocks = part(kernel, axis, 0, count * stride).reshape(count, *[1] * axis, stride, *rest)

    def add_block(total: Array, block: Array, k: Array) -> Array:
        return total + sliding(along(x, k * stride + reach, axis), block, product)

    total = folded(add_block, total, blocks, positions((count,)))
    if (done := count * stride) < length:
        total = total + sliding(part(x, axis, done), part(kernel, axis, done), product)
    return total
