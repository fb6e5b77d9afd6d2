"""Trace a function, run its program, and compare with calling it on plain arrays."""

import copy
import warnings

import numpy as np
import pytest

from funcgrad import ir
from funcgrad.frontend.tracer import from_operand, is_weak, to_operand


def as_list(result):
    return list(result) if isinstance(result, tuple | list) else [result]


def record(function, *args, known=False):
    """The program of `function`. With `known`, Python can ask for values, as without jit."""
    with ir.Trace() as trace:
        tracers = []
        for arg in args:
            value = to_operand(arg)
            var = trace.new_input(ir.type_of(value), value if known else None)
            tracers.append(from_operand(var, weak=is_weak(arg), writable=False))
        program, _ = trace.finish([to_operand(x) for x in as_list(function(*tracers))])
    ir.check_program(program)
    return program


def traced_call(function, *args, known=False):
    return ir.evaluate(record(function, *args, known=known), [to_operand(x) for x in args])


def agrees(function, *args, known=False):
    """Assert NumPy's values, shapes and dtypes, or its exception. Tell whether it returned."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            expected = [np.asarray(x) for x in as_list(function(*copy.deepcopy(args)))]
    except (IndexError, OverflowError, TypeError, ValueError) as error:
        with pytest.raises(type(error), match=r"test_\w+\.py:\d+") as caught:
            traced_call(function, *args, known=known)
        assert not isinstance(caught.value, ir.TracingError)
        return False
    for found, wanted in zip(traced_call(function, *args, known=known), expected, strict=True):
        assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(found, wanted, rtol=32 * np.finfo(wanted.dtype).eps)
            zeros = wanted == 0
            np.testing.assert_array_equal(np.signbit(found[zeros]), np.signbit(wanted[zeros]))
        else:
            np.testing.assert_array_equal(found, wanted)
    return True


def primitives_of(function, *args):
    """The names of the primitives bound, less the reshapes, which cost nothing."""
    names = [equation.primitive.name for equation in record(function, *args).equations]
    return [name for name in names if name != "reshape"]


def numbered(*shape, dtype=float):
    """Distinct positive numbers in no order, whose sums and products are exact."""
    size = int(np.prod(shape))
    return (np.random.default_rng(size).permutation(size) + 1).reshape(shape).astype(dtype)
