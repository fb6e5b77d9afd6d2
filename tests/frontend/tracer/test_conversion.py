"""What enters a trace, and what Python may take out of it."""

import math
import operator
import pickle

import numpy as np
import pytest
import scipy.special
from against_numpy import assert_same_result, numbered, record, traced_call

from funcgrad import ir
from funcgrad.frontend.tracer import TracedArray, from_operand, is_weak, to_operand

HERE = r"test_conversion\.py:\d+"


@pytest.mark.parametrize(
    ("value", "name"),
    [
        (np.ones(2, np.clongdouble), "longdouble"),
        (np.array([1, None]), "object"),
        ({"a": 1}, "dict"),
        ("text", "string"),
        (np.array(["2020"], "M8[Y]"), "datetime"),
        (np.ones(2, np.float16), "float16"),
        (np.ones(2, np.longdouble), "longdouble"),
        (np.ma.array([1.0, 2.0]), "masked"),
        (np.eye(2).view(np.matrix), "np.matrix"),
    ],
)
def test_unsupported_values_are_refused_by_name(value, name):
    with pytest.raises(ir.TracingError, match=f"{HERE}.*{name}"):
        to_operand(value)
    with pytest.raises(ir.TracingError, match=f"{HERE}.*{name}"):
        record(lambda x: x + value, np.ones(2))


def test_awkward_arrays_become_clean_ones():
    clean = numbered(10, 10)
    for awkward in (clean.astype(">f8"), np.asfortranarray(clean), clean.repeat(2, 1)[:, ::2]):
        operand = to_operand(awkward)
        assert operand.dtype.isnative and operand.flags.forc
        np.testing.assert_array_equal(operand, clean)
    assert to_operand(clean, snapshot=False) is clean
    assert to_operand(clean.astype(">f8"), snapshot=False).dtype.isnative
    assert to_operand(np.broadcast_to(clean[0], (10**9, 10))).strides == (0, 8)


def test_pandas_columns_on_either_side():
    column = pytest.importorskip("pandas").Series([1.0, 2.0, 3.0], index=[7, 8, 9])
    assert_same_result(lambda x: (x * column, column - x, np.hypot(column, x)), numbered(3))


@pytest.mark.parametrize("size", [3, 1000])
def test_captured_arrays_are_snapshots(size):
    def function(x):
        data = np.zeros(size)
        before = x * data
        data[-1] = -0.0
        return before, x * data, data.fill(7) or x * data

    assert_same_result(function, 1.0)


def test_an_unchanged_array_is_copied_once():
    data = numbered(1000, dtype=int)
    first, second = record(lambda x: x * data + data, numbered(1000)).equations
    assert first.operands[1] is second.operands[1]


def test_weakness():
    assert all(map(is_weak, (1, 1.0, True)))
    assert not any(map(is_weak, (np.float64(1), np.array(1.0))))


def test_results_outside_a_trace_are_numpys():
    spread = np.broadcast_to(1.0, (2, 2))
    fresh = from_operand(spread, fresh=True)
    assert fresh.flags.writeable and fresh.flags.c_contiguous
    assert type(from_operand(np.array(1, np.float32))) is np.float32


def test_a_constant_inside_a_trace_can_be_assigned_to():
    constant = np.zeros(3)

    def function(x):
        y = from_operand(constant)
        y[1] = x
        return y

    np.testing.assert_array_equal(traced_call(function, 2.0), [[0, 2, 0]])
    assert not constant.any()


def not_rewritten(function):
    """`function` as compiled code would call it, out of the rewriter's sight."""
    return lambda x: operator.call(function, x)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: float(x[0]), "derivative"),
        (lambda x: math.exp(x[0]), "derivative"),
        (lambda x: np.asarray(x), "derivative"),
        (lambda x: np.array([x[0], x[1]]), "derivative"),
        (lambda x: x[0].item(), "derivative"),
        (lambda x: x.tolist(), "derivative"),
        (lambda x: np.zeros_like(x, order="F"), "order"),
    ],
)
def test_what_only_the_rewriter_can_trace_is_refused_without_it(function, cause):
    def as_array(x):
        return np.asarray(function(x))

    assert_same_result(as_array, numbered(3), known=True)
    with pytest.raises(ir.TracingError, match=f"{HERE}.*{cause}"):
        traced_call(not_rewritten(function), numbered(3), known=True)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: pickle.dumps(x), "pickled"),
        (lambda x: {x[0]: 1}, "key"),
        (lambda x: x.__setitem__(0, 1), "argument"),
        (lambda x: x[::-1].reshape(1, 3).__imul__(2), "argument"),
        (lambda x: setattr(x.copy(), "shape", (3, 1)), "reshape"),
        (lambda x: np.packbits(x), r"numpy\.packbits is not supported"),
        (lambda x: x.tobytes(), r"numpy\.ndarray\.tobytes is not supported"),
        (lambda x: scipy.special.kelvin(x), "kelvin is not supported"),
        (lambda x: np.add(x, x, signature="dd->d"), "signature"),
        (lambda x: x.ravel("K"), "order"),
        (lambda x: x.astype(np.clongdouble), "longdouble"),
        (lambda x: np.ma.array([1.0, 2.0, 3.0]) * x, "plain ndarray"),
    ],
)
def test_refusals_name_the_line_and_the_cause(function, message):
    with pytest.raises(ir.TracingError, match=f"{HERE}.*{message}"):
        traced_call(function, numbered(3), known=True)


@pytest.mark.parametrize(
    "write",
    [
        lambda plain, x: plain.__setitem__(0, x[0]),
        lambda plain, x: plain.__setitem__(slice(None), x),
        lambda plain, x: plain.__iadd__(x),
        lambda plain, x: np.add.at(plain, [0], x[0]),
        lambda plain, x: np.sum(x[None], 0, out=plain),
        lambda plain, x: np.copyto(plain, x),
    ],
)
def test_a_plain_array_is_never_written_to(write):
    plain = np.zeros(3)
    with pytest.raises((ir.TracingError, ValueError)) as caught:
        traced_call(lambda x: write(plain, x), numbered(3), known=True)
    assert isinstance(caught.value.__cause__ or caught.value, ir.TracingError)
    assert not plain.any()


def test_an_inner_trace_neither_writes_to_nor_releases_an_outer_array():
    def writes(x):
        y = x.copy()
        return record(lambda z: y.__iadd__(z), 1.0)

    with pytest.raises(ir.TracingError, match="made outside"):
        record(writes, numbered(3))
    with pytest.raises(ir.TracingError, match="derivative"):
        traced_call(lambda x: record(lambda n: operator.call(float, x * n), 2), 1.0, known=True)


def test_a_view_read_in_an_inner_trace_stays_usable():
    def function(x):
        view = x[1:]
        if isinstance(x, TracedArray):
            with ir.Trace():
                view + 1
        return view * 2

    assert_same_result(function, numbered(3))


def test_python_decides_on_known_values():
    def function(x, n):
        while x.sum() < 100 and n in {2, 3}:
            x = x * n
        steps = float(np.sum(x > 40) / 2) + int(x[0]) + math.floor(x[1]) + np.arange(5)[n]
        return x[:n] * steps, np.zeros(n, like=x), np.array([1.0] * n), max(x), 96 in x, 10**-n

    assert_same_result(function, numbered(3), 2, known=True)


@pytest.mark.parametrize("use", [lambda x: "ab" * int(x), lambda x: np.zeros(int(x))])
def test_unknown_values_are_an_error_with_a_fix(use):
    with pytest.raises(ir.TracingError, match=f"{HERE}.*jit or vmap"):
        record(use, 1.0)


def test_only_shapes_and_bounds_specialise_on_an_int():
    asked = []
    with ir.Trace() as trace:
        x = from_operand(trace.new_input(ir.type_of(np.ones(4))))
        var = trace.new_input(ir.type_of(np.array(2)), lambda: asked.append(1) or np.array(2))
        n = from_operand(var, weak=True)
        assert f"{x[n + 1]:.2f}".plain() == "TracedArray(f64[])"
        assert not asked
        assert x[:n].shape == x.reshape(n, -1).sum(n - 1).shape == (2,)
        assert asked


def test_printing_shows_known_values():
    shown = []
    traced_call(
        lambda x: shown.extend([str(x), repr(x), f"{x[1]:.2f}"]) or x,
        np.array([1.0, 2.0]),
        known=True,
    )
    assert shown == ["[1. 2.]", "TracedArray(f64[2], [1., 2.])", "2.00"]


@pytest.mark.parametrize("use", [np.sin, bool, np.asarray, to_operand, lambda x: x.__iadd__(1)])
def test_a_tracer_that_outlives_its_trace_raises(use):
    kept = []
    traced_call(lambda x: kept.append(iter([x * 2])) or x, np.ones(1), known=True)
    kept = list(kept[0])  # funcgrad cannot put numbers into an iterator
    assert repr(kept[0]) == "TracedArray(f64[1])"
    with pytest.raises(ir.TracingError, match=f"{HERE}.*had returned"):
        use(kept[0])


def test_long_chains_need_no_recursion():
    def function(x):
        y = x.copy()
        for _ in range(1500):
            y = y.reshape(2, 2)[::-1, ::-1].reshape(4)
            x = x + 1
        y[0] = x[0] if x[0] > 0 else 0
        return y

    assert_same_result(function, numbered(4), known=True)
