"""Reductions and products."""

import numpy as np
from case_table import case, mask, real, signed


def along_axes(function):
    def reduced(x):
        return function(x), function(x, axis=0), function(x, axis=-1, keepdims=True)

    reduced.__qualname__ = function.__name__
    return reduced


for name in "sum prod mean max min amax amin var std argmax argmin".split():
    case(along_axes(getattr(np, name)), signed(2, 17, low=0.6, high=1.4))
case(along_axes(np.any), mask(2, 3))
case(along_axes(np.all), mask(2, 3))
case(lambda x: (x.sum((0, 2)), x.max((0, 2)), x.prod((0, 2))), signed(3, 2, 3))
case(lambda x: (x.sum(1), x.prod(1)), real(2, 0))
case(lambda x, where: np.sum(x, 1, where=where, initial=2), real(2, 5), mask(5))
case(lambda x: (np.cumsum(x), np.cumsum(x, 0), np.cumprod(x, 1)), signed(2, 5))

case(np.matmul, signed(2, 3, 4), signed(4, 2))
case(np.matmul, signed(16, 17), signed(17, 16))  # large enough for BLAS
case(np.linalg.matmul, signed(3), signed(3, 2))
case(np.matmul, real(2, 0), real(0))
case(np.dot, signed(2, 17), signed(17))
case(lambda x: np.dot(x, x), signed(3))
case(np.vdot, signed(2, 3), signed(2, 3))
case(np.vecdot, signed(2, 3), signed(3))
if hasattr(np, "matvec"):  # from NumPy 2.2
    case(np.matvec, signed(2, 3), signed(2, 3))
    case(np.vecmat, signed(3), signed(3, 2))
case(np.inner, signed(2, 3), signed(4, 3))
case(np.outer, signed(2), signed(17))
case(np.tensordot, signed(2, 3, 2), signed(3, 2, 2))
case(lambda x, y: np.einsum("bij,jkb->kbi", x, y), signed(2, 3, 4), signed(4, 2, 2))
case(lambda x, y: np.einsum("ii,ij,j", x, x, y), signed(3, 3), signed(3))
