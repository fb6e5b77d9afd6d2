"""Every elementwise primitive and conversion, in every dtype, against NumPy on awkward values."""

import functools
import inspect
import itertools

import numba
import numpy as np
import pytest
from native_loops import PROCESSORS, Loops, assert_same_bits

from funcgrad.primitives import ELEMENTWISE

DTYPES = [np.dtype(code) for code in "? i1 i2 i4 i8 u1 u2 u4 u8 f4 f8".split()]
APPROXIMATE = {
    *"exp exp2 expm1 log log2 log10 log1p logaddexp logistic sech_squared power cbrt hypot".split(),
    *"sin cos tan sinh cosh tanh arcsin arccos arctan arctan2 arcsinh arccosh arctanh".split(),
}
FREE_SIGN_OF_ZERO = {"scale", "maximum", "minimum"}  # NumPy's own ties vary with the processor


@pytest.fixture(autouse=True)
def _quiet_numpy():
    with np.errstate(all="ignore"):
        yield


def awkward(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind == "f":
        info = np.finfo(dtype)
        sizes = [0, info.smallest_subnormal, info.tiny, 1e-20, 0.1, 0.5, 1 - info.epsneg, 1]
        sizes += [1.5, 2, 2.5, 3, 7, 30.25, 100, 255, 300, 1e6 + 1, 2**31, 3e9, 2**53, 1e19]
        sizes = np.array([*sizes, info.max, np.inf, np.nan], dtype)
        return np.concatenate([sizes, -sizes])
    info = np.iinfo(dtype)
    small = np.array([0, 1, 2, 3, 6, 7, 12, info.bits - 1, info.bits, info.bits + 1, 100])
    extremes = np.array([info.min, info.min + 1, info.max // 2 + 1, info.max - 1, info.max], dtype)
    return np.concatenate([small.astype(dtype), (-small).astype(dtype), extremes])


def arity_of(function):
    if isinstance(function, np.ufunc):
        return function.nin
    return len(inspect.signature(function).parameters)


def accepts(function, dtype):
    if isinstance(function, np.ufunc):
        return any(loop.startswith(dtype.char * function.nin + "-") for loop in function.types)
    return dtype.kind == "f"


def check_primitive(function, primitive, dtype, loops):
    operands = [x.ravel() for x in np.meshgrid(*[awkward(dtype)] * arity_of(function))]
    actual, *others = (loop(*operands) for loop in loops)
    message = f"{primitive.name} of {dtype}"
    for other in others:
        assert_same_bits(other, actual, message)
    if primitive.name == "power" and dtype.kind == "i":  # NumPy raises; ours only has to return
        allowed = operands[1] >= 0
        actual, operands = actual[allowed], [x[allowed] for x in operands]
    expected = function(*operands)
    if primitive.name in FREE_SIGN_OF_ZERO:
        np.testing.assert_array_equal(actual, expected, message, strict=True)
    elif primitive.name in APPROXIMATE and dtype.kind == "f":
        info = np.finfo(dtype)
        tolerances = {"rtol": 4 * info.eps, "atol": 4 * info.smallest_subnormal}
        np.testing.assert_allclose(actual, expected, **tolerances, err_msg=message)
        special = ~np.isfinite(expected) | ((expected == 0) & (actual == 0))
        assert_same_bits(actual[special], expected[special], message)
    else:
        assert_same_bits(actual, expected, message)


def check_primitives(processor, dtype, lane_counts, names=None):
    loops, checks = Loops(processor), []
    for function, primitive in ELEMENTWISE.items():
        if accepts(function, dtype) and (names is None or primitive.name in names):
            arity = arity_of(function)
            result = function(*[np.ones(1, dtype)] * arity).dtype
            built = [loops.primitive(primitive.name, arity, dtype, n, result) for n in lane_counts]
            checks.append(functools.partial(check_primitive, function, primitive, dtype, built))
    assert checks
    loops.compile()
    for check in checks:
        check()


def test_every_primitive_is_checked_in_some_dtype():
    assert all(any(accepts(function, dtype) for dtype in DTYPES) for function in ELEMENTWISE)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_primitives_agree_with_numpy(dtype):
    check_primitives("host", dtype, [1, 8])


@pytest.mark.parametrize("processor", PROCESSORS[1:])
@pytest.mark.parametrize("dtype", ["f4", "f8", "i8"])
def test_primitives_agree_with_numpy_on_older_processors(processor, dtype):
    check_primitives(processor, np.dtype(dtype), [4])


@pytest.mark.parametrize("dtype", ["f4", "i1"])
def test_any_number_of_lanes(dtype):
    check_primitives("host", np.dtype(dtype), [2, 64], {"scale", "less", "sin", "hypot", "power"})


@pytest.mark.parametrize("source", DTYPES, ids=str)
def test_conversions_agree_with_numpy(source):
    loops = Loops("host")
    built = {key: loops.conversion(source, *key) for key in itertools.product(DTYPES, [1, 8])}
    loops.compile()
    x = awkward(source)
    for destination in DTYPES:
        actual, defined = built[destination, 8](x), np.ones(len(x), bool)
        assert_same_bits(built[destination, 1](x), actual)
        if source.kind == "f" and destination.kind in "iu":
            info = np.iinfo(destination)
            defined = np.array([info.min - 1 < number < info.max + 1 for number in x.tolist()])
        assert_same_bits(actual[defined], x[defined].astype(destination), f"to {destination}")


@pytest.mark.parametrize("destination", ["i4", "i8"])
def test_a_float_that_does_not_fit_becomes_the_least_integer(destination):
    loops = Loops("host")
    convert = loops.conversion(np.dtype(float), np.dtype(destination), 4)
    loops.compile()
    assert (convert(np.array([np.nan, np.inf, -np.inf, 1e30])) == np.iinfo(destination).min).all()


def test_numba_finds_every_library_function():
    loops = Loops("host")
    for (function, primitive), dtype in itertools.product(ELEMENTWISE.items(), DTYPES[-2:]):
        if primitive.name in APPROXIMATE | {"fmod"}:
            loops.primitive(primitive.name, arity_of(function), dtype, 1)
    symbols = [name for name in loops.module.declarations if name.isidentifier()]
    assert {"sin", "sinf", "cbrt", "cbrtf"} <= set(symbols)
    for symbol in symbols:
        assert address_in_numba(symbol), symbol


def address_in_numba(symbol):
    from llvmlite.binding import address_of_symbol

    numba.core.registry.cpu_target.target_context.refresh()
    return address_of_symbol(symbol)
