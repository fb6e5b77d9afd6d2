import itertools
import operator

import numpy as np
import pytest
from against_numpy import (
    NUMPY,
    assert_same_error,
    assert_same_outcome,
    assert_same_result,
    numbered,
    primitives_of,
    record,
    traced_call,
)

import funcgrad as fg
from funcgrad.ir import TracingError

UFUNCS = sorted(
    {f for f in vars(np).values() if isinstance(f, np.ufunc) and not f.signature} - {np.isnat},
    key=lambda ufunc: ufunc.__name__,
)
FLOATS = [0.0, -0.0, 0.3, -0.75, 1.0, -2.0, 7.5, 1e-40, 1e30, np.inf, -np.inf, np.nan]
SAMPLES = [
    np.array(FLOATS),
    np.array(FLOATS, np.float32),
    np.array([0, 1, -3, 12, 2000, -2000]),
    np.array([0, 2, 9], np.int32),
    np.array([0, 3, 200], np.uint8),
    np.array([0, 3, 2**63 + 1], np.uint64),
    np.array([False, True]),
]


def needs_float16(ufunc, *arrays):
    try:
        return np.float16 in ufunc.resolve_dtypes(
            (*[x.dtype for x in arrays], *[None] * ufunc.nout)
        )
    except TypeError:
        return False


@pytest.mark.parametrize("ufunc", UFUNCS, ids=lambda ufunc: ufunc.__name__)
def test_every_ufunc_on_every_pair_of_dtypes(ufunc):
    returned = 0
    for first, *rest in itertools.product(SAMPLES, repeat=ufunc.nin):
        arrays = first[:, None], *rest
        if needs_float16(ufunc, *arrays):
            with pytest.raises(TracingError, match="float16"):
                record(ufunc, *arrays)
        else:
            returned += assert_same_outcome(lambda *xs: ufunc(*xs), *arrays)
    assert returned


@pytest.mark.parametrize(
    "apply", [operator.add, operator.mul, operator.truediv, operator.lt, operator.eq, operator.pow]
)
@pytest.mark.parametrize("scalar", [3, 2, -1, 300, 2.0, 0.5, True, np.float64(2), np.int8(3)])
def test_python_scalars_are_weak_and_numpys_are_not(apply, scalar):
    if NUMPY < "2.3.0" and apply is operator.pow and type(scalar) is np.float64:
        pytest.skip("NumPy's shortcut for squares took this exponent for a weak one")
    for dtype in (np.float32, np.int64, np.uint8):
        x = numbered(3, dtype=dtype)
        assert_same_outcome(lambda x: (apply(x, scalar), apply(scalar, x)), x)
        assert_same_outcome(lambda x, s: (apply(x, s), apply(s, x)), x, scalar)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, s, n: x * (-s * 2 + n / 3),
        lambda x, s, n: x * np.sin(s),
        lambda x, s, n: x * np.add(s, 1),
        lambda x, s, n: x * n**-1,
        lambda x, s, n: x * ((s > 0) + (n > 0) + True),
        lambda x, s, n: x * divmod(s, n)[1],
        lambda x, s, n: x * 10**30,
        lambda x, s, n: np.where(x > 1, x, s),
        lambda x, s, n: np.where(x > 1, n, s),
        lambda x, s, n: np.where(x - 1, 1, 0),
        lambda x, s, n: np.clip(x, s, n),
        lambda x, s, n: np.clip(x, None, 2),
        lambda x, s, n: x.clip(min=2),
        lambda x, s, n: np.clip(x.astype(np.uint8), -5, 1000),
        lambda x, s, n: np.clip(x, [3, 0, 0], 2),
        lambda x, s, n: (np.round(x / 7, 2), (x * 17).round(-1), round(x[0] / 3, 1)),
        lambda x, s, n: np.add(x, s, dtype=np.float64),
        lambda x, s, n: np.add(x, s, out=np.ones((2, 3), like=x), where=x > 1),
        lambda x, s, n: np.divmod(x, s, out=(None, np.ones_like(x))),
        lambda x, s, n: np.add(x, s, out=np.ones_like(x, int), casting="unsafe"),
        lambda x, s, n: np.subtract.outer(x, np.arange(4.0).reshape(2, 2)),
        lambda x, s, n: np.multiply.outer(x, s),
        lambda x, s, n: x + [s, x[0], 3],  # noqa: RUF005 (an array plus a list)
        lambda x, s, n: (np.arange(3.0) - x, np.float32(2) / x),
        lambda x, s, n: (x == None, s != "auto"),  # noqa: E711
        lambda x, s, n: (abs(x - 2)[1:] ** 2, np.hypot(x, s) ** 2, x.real, x.imag),
    ],
)
def test_scalars_and_options(function):
    assert_same_result(function, numbered(3, dtype=np.float32), 1.5, 2)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + np.ones(4),
        lambda x: np.add(x, 1, out=np.ones_like(x, int)),
        lambda x: np.add(x, 1, out=np.ones(1, like=x)),
        lambda x: np.add(x, 1, out=x.copy(), where=x),
        lambda x: x & x,
        lambda x: -(x > 0),
        lambda x: x.astype(int) ** -1,
        lambda x: np.where(x > 0, x),
    ],
)
def test_numpys_errors(function):
    assert_same_error(function, numbered(3))


def test_ldexp_and_frexp_reach_the_ends_of_the_range():
    x = np.array([5e-324, 2.3e-308, np.nextafter(8, 0), 8, 1.7e308])
    for found, wanted in zip(traced_call(np.frexp, x), np.frexp(x), strict=True):
        np.testing.assert_array_equal(found, wanted)
    assert_same_result(np.ldexp, x[:, None], np.array([-2090, -1074, 0, 1023, 2090, 10**6]))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: abs(x) ** 2,
        lambda x: np.square(np.abs(x)[::2]),
        lambda x: (lambda a: a * a)(np.fabs(x)),
        lambda x: np.hypot(x, x[0]) ** 2,
        lambda x: np.std(x) ** 2,
    ],
)
def test_the_square_of_a_kink_has_one_curvature_everywhere(function):
    curvature = fg.hessian(lambda x: np.sum(function(x)))
    np.testing.assert_allclose(curvature(np.zeros(3)), curvature(numbered(3) + 1), atol=1e-12)


def test_constants_cost_no_equations():
    x = numbered(3, dtype=np.float32)
    assert primitives_of(lambda x: x * 2 + np.arange(3, dtype=np.int8), x) == ["multiply", "add"]
    assert primitives_of(lambda x: x**2, x) == ["square"]
    (power,) = record(lambda x: x**3, x).equations
    assert power.operands[1].strides == (0,)
