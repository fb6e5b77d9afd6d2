"""Run a function through the public transforms, and compare with calling it on plain arrays.

Programs are interpreted, which needs no compiler: `tests/cases` compares them with kernels.
"""

import contextlib
import copy
import functools
import warnings
from unittest import mock

import numpy as np
import pytest

import funcgrad as fg
from funcgrad import ir

NUMPY = np.lib.NumpyVersion(np.__version__)
NUMPYS_ERRORS = (IndexError, OverflowError, TypeError, ValueError)


def as_list(result):
    return list(result) if isinstance(result, tuple | list) else [result]


def record(function, *args):
    """The program that `jit` would compile."""
    return _checked_program(fg.trace(function)(*args))


def _checked_program(traced):
    ir.check_program(traced._staged.program)
    return traced._staged.program


def traced_call(function, *args, known=False):
    """The results as a list: traced as by `jit`, or with `known` values as by `grad`."""
    if known:
        return as_list(_call_under_vjp(function, args))
    traced = fg.trace(function)(*args)
    _checked_program(traced)
    return as_list(traced(*args))


def _call_under_vjp(function, args):
    """Only floats are differentiated, so integers go in as floats and are cast back inside."""

    def is_cast(x):
        return isinstance(x, np.ndarray) and x.dtype.kind != "f"

    def cast_back(traced, x):
        return int(traced) if type(x) is int else traced.astype(x.dtype) if is_cast(x) else traced

    floats = [x.astype(float) if is_cast(x) else x for x in args]
    return fg.vjp(lambda *traced: function(*map(cast_back, traced, args)), *floats)[0]


def _plain_call(function, args):
    with warnings.catch_warnings(action="ignore"):
        return [np.asarray(x) for x in as_list(function(*copy.deepcopy(args)))]


def assert_same_result(function, *args, known=False):
    """NumPy returns, and tracing gives the same values, shapes and dtypes."""
    _assert_equal(traced_call(function, *args, known=known), _plain_call(function, args))


def assert_same_error(function, *args):
    """NumPy raises, and tracing raises the same type of exception, with the user's line."""
    with pytest.raises(NUMPYS_ERRORS) as plain:
        _plain_call(function, args)
    _assert_raises(plain.type, function, args, known=False)


def assert_same_outcome(function, *args, known=False):
    """Whichever of the two NumPy does, for sweeps over inputs. Tells whether it returned."""
    try:
        expected = _plain_call(function, args)
    except NUMPYS_ERRORS as error:
        _assert_raises(type(error), function, args, known)
        return False
    _assert_equal(traced_call(function, *args, known=known), expected)
    return True


def _assert_raises(kind, function, args, known):
    with pytest.raises(kind, match=r"test_\w+\.py:\d+") as caught:
        traced_call(function, *args, known=known)
    assert not isinstance(caught.value, fg.TracingError)


def _assert_equal(results, expected):
    for found, wanted in zip(map(np.asarray, results), expected, strict=True):
        assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(found, wanted, rtol=32 * np.finfo(wanted.dtype).eps)
            zeros = wanted == 0
            np.testing.assert_array_equal(np.signbit(found[zeros]), np.signbit(wanted[zeros]))
        else:
            np.testing.assert_array_equal(found, wanted)


def primitives_of(function, *args):
    """The names of the primitives bound, less the reshapes, which cost nothing."""
    names = [equation.primitive.name for equation in record(function, *args).equations]
    return [name for name in names if name != "reshape"]


def numbered(*shape, dtype=float):
    """Distinct positive numbers in no order, whose sums and products are exact."""
    size = int(np.prod(shape))
    return (np.random.default_rng(size).permutation(size) + 1).reshape(shape).astype(dtype)


def interpreted_work(function, *args):
    """How many elements the interpreter computes, where an update counts as what it writes."""
    sizes = []

    def counting(primitive, evaluate, *arrays, **params):
        result = evaluate(*arrays, **params)
        sizes.append(np.size(arrays[1] if primitive.traits.in_place else result))
        return result

    with contextlib.ExitStack() as patches, fg.disable_jit():
        for primitive in ir.Primitive.registry.values():
            for name in {"evaluate", "evaluate_in_place"} & vars(primitive).keys():
                if not primitive.multiple_results:
                    counted = functools.partial(counting, primitive, getattr(primitive, name))
                    patches.enter_context(mock.patch.object(primitive, name, counted))
        function(*args)
    return sum(sizes)
