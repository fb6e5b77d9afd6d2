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


def at(ufunc, x, positions, *y):
    x = x.copy()
    ufunc.at(x, positions, *y)
    return x


def methods(names, first, second=None):
    """One row for `at` of these ufuncs and, if they are binary, their ways to fold."""

    def each(x, positions, *y):
        found = [at(ufunc, x, positions, *y) for ufunc in ufuncs(names)]
        for ufunc in ufuncs(names) if y else ():
            found += ufunc.reduce(x), ufunc.accumulate(x), ufunc.reduceat(x, [0])
        return found

    each.__qualname__ = f"methods of {' '.join(names.split())}"
    return each, first, index(2, below=2), *[second] * bool(second)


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
# All ufuncs share the code of these methods, so a few go through the derivatives for the rest.
case(*methods("subtract logaddexp fmax", real(3), real(2)))
for names, *draws in [
    ("absolute fabs negative positive conjugate sign square reciprocal", signed(2)),
    ("sin cos tan arctan sinh cosh tanh arcsinh exp exp2 expm1 log1p", real(2)),
    ("arcsin arccos arctanh deg2rad radians sqrt cbrt", real(2, low=0.6, high=0.7)),
    ("log log2 log10 arccosh", real(2, low=20, high=30)),
    ("rad2deg degrees floor ceil trunc rint spacing", signed(2, high=3)),
    ("invert bitwise_count", index(2, below=9)),
    ("logical_not isnan isinf isfinite signbit", signed(2)),
    ("add multiply divide maximum minimum fmin logaddexp2 hypot", real(2), real(2)),
    ("arctan2 copysign power float_power", real(2), real(2)),  # NumPy folds longer ones wrongly
    ("remainder fmod floor_divide heaviside nextafter", real(2), real(2)),
    ("bitwise_and bitwise_or bitwise_xor left_shift right_shift gcd lcm", *[index(2, below=9)] * 2),
    ("logical_and logical_or logical_xor", mask(3), mask(2)),
    ("equal not_equal less less_equal greater greater_equal", mask(3), mask(2)),
]:
    case(*methods(names, *draws), order=0)
case(lambda x, i, n: at(np.ldexp, x, i, n), real(3), index(2, below=2), index(2, below=3))

case(np.where, mask(N), signed(N), signed(2, 1))
case(np.clip, signed(N), real(N, low=-0.7, high=-0.3), real())
case(lambda x: (np.round(x, 1), np.around(x), np.real(x), np.imag(x)), signed(N))
case(lambda x: (x.astype(float), np.astype(x * 4, int), x.astype(bool)), signed(N))
case(lambda x: x.astype(np.float32) * x, signed(N), order=0)  # differences would see the rounding
