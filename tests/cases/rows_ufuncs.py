"""Elementwise functions, and the methods of ufuncs."""

import numpy as np
from case_table import case, index, mask, real, signed

N = 19  # some whole vectors and a part of one


def ufuncs(names):
    return [getattr(np, name) for name in names.split()]


def with_outer(ufunc):
    def both(x, y):
        return ufunc(x, y), ufunc.outer(x[:2], y)

    both.__qualname__ = ufunc.__name__
    return both


def at(ufunc, x, positions, y):
    x = x.copy()
    ufunc.at(x, positions, y)
    return x


for ufunc in ufuncs("""
    absolute fabs negative positive conjugate sign square reciprocal cbrt exp exp2 expm1 log1p sin
    cos tan arcsin arccos arctan sinh cosh tanh arcsinh arctanh deg2rad rad2deg degrees radians
"""):
    case(ufunc, signed(N))
for ufunc in ufuncs("sqrt log log2 log10"):
    case(ufunc, real(N))
for ufunc in ufuncs("floor ceil trunc rint modf frexp spacing signbit isnan isinf isfinite"):
    case(ufunc, signed(N, high=5))
case(np.arccosh, real(N, low=1.2, high=3))

for ufunc in ufuncs("""
    add subtract multiply divide arctan2 hypot copysign maximum minimum fmax fmin logaddexp
    logaddexp2 remainder fmod floor_divide divmod heaviside nextafter
    equal not_equal less less_equal greater greater_equal
"""):
    case(with_outer(ufunc), signed(N), signed(N))
for ufunc in ufuncs("power float_power"):
    case(with_outer(ufunc), real(N), signed(N, high=2))
for ufunc in ufuncs("""
    bitwise_and bitwise_or bitwise_xor left_shift right_shift gcd lcm floor_divide remainder power
"""):
    case(with_outer(ufunc), index(N, low=-9, below=9), index(N, low=1, below=7))
for ufunc in ufuncs("logical_and logical_or logical_xor"):
    case(with_outer(ufunc), mask(N), mask(N))
case(with_outer(np.ldexp), signed(N), index(N, low=-3, below=3))
case(lambda i: (np.invert(i), np.bitwise_count(i), np.logical_not(i)), index(N, low=-9, below=9))
case(lambda x: (x**2, x**3, x**-2, x**0.5, x**1.5, x**0.3, 2**x), real(N, low=0.5))

for ufunc in ufuncs("add multiply maximum minimum"):
    case(ufunc.reduce, signed(N, 2))
    case(ufunc.accumulate, signed(N, 2, low=0.6, high=1.4))
for ufunc in ufuncs("logical_and logical_or"):
    case(ufunc.reduce, mask(2, N))
    case(ufunc.accumulate, mask(3, N))
case(lambda x, i, y: at(np.add, x, i, y), signed(4), index(N, below=4), signed(N))
case(lambda x, i, y: at(np.subtract, x, i, y), signed(4, 2), index(5, below=4), signed(2))

case(np.where, mask(N), signed(N), signed(2, 1))
case(np.clip, signed(N), real(N, low=-0.7, high=-0.3), real())
case(lambda x: (np.round(x, 1), np.around(x), np.real(x), np.imag(x)), signed(N))
case(lambda x: (x.astype(float), np.astype(x * 4, int), x.astype(bool)), signed(N))
case(lambda x: x.astype(np.float32) * x, signed(N), order=0)  # differences would see the rounding
