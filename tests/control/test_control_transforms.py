"""Every kind of control flow through every transform, against Python and finite differences."""

import functools

import numpy as np
import pytest
from control_cases import CASES, POINTS, Python

import funcgrad as fg
from funcgrad.frontend.staging.stage import Input, stage
from funcgrad.ir import check_program

pytestmark = pytest.mark.parametrize("case", CASES, ids=lambda case: case.__name__)

close = functools.partial(np.testing.assert_allclose, rtol=1e-6, atol=1e-7, equal_nan=False)


def differences(f, x, step=1e-6):
    return np.stack([(f(x + h) - f(x - h)) / (2 * step) for h in step * np.eye(4)], axis=-1)


def interpreted(f, x):
    """`f(x)`, from a program that is checked to be well formed."""
    staged = stage(f, [Input(fg.ir.type_of(x))], lambda tracers: (tracers, {}))
    check_program(staged.program)
    with fg.disable_jit():
        return staged.results(fg.ir.evaluate(staged.program, [x]))


def loss_of(flow, case):
    return lambda x: np.sum(np.sin(case(flow, x)))


@functools.cache
def slopes(case):
    return np.stack([differences(loss_of(Python, case), x) for x in POINTS])


def test_values(case):
    expected = np.stack([case(Python, x) for x in POINTS])
    given = POINTS.copy()
    with fg.disable_jit():
        close(np.stack([case(fg, x) for x in given]), expected, rtol=1e-13, atol=0)
    close(interpreted(fg.vmap(functools.partial(case, fg)), given), expected, rtol=1e-13, atol=0)
    np.testing.assert_array_equal(given, POINTS)


@pytest.mark.parametrize("mode", [fg.jacfwd, fg.jacrev])
def test_jacobians(case, mode):
    for x in POINTS:
        expected = differences(functools.partial(case, Python), x)
        close(interpreted(mode(functools.partial(case, fg)), x), expected)


def test_gradient_inside_and_outside_vmap(case):
    loss = loss_of(fg, case)
    close(interpreted(fg.vmap(fg.grad(loss)), POINTS), slopes(case))
    close(interpreted(fg.grad(lambda xs: np.sum(fg.vmap(loss)(xs))), POINTS), slopes(case))
    grid = np.stack([POINTS[:2], POINTS[[2, 2]]])
    close(interpreted(fg.vmap(fg.vmap(fg.grad(loss))), grid), slopes(case)[[[0, 1], [2, 2]]])


def test_second_order(case):
    loss, x, v = loss_of(fg, case), POINTS[1], np.array([0.3, -1.0, 0.5, 0.8])
    slope = fg.grad(loss)
    with fg.disable_jit():
        expected = (slope(x + 1e-6 * v) - slope(x - 1e-6 * v)) / 2e-6
    close(interpreted(lambda x: fg.jvp(slope, (x,), (v,))[1], x), expected)
    close(interpreted(fg.grad(lambda x: slope(x) @ v), x), expected)
    close(interpreted(fg.grad(lambda x: fg.jvp(loss, (x,), (v,))[1]), x), expected)
    batched = fg.grad(lambda xs: np.sum(fg.vmap(slope)(xs) @ v))
    close(interpreted(batched, POINTS)[1], expected)


def test_compiled(case):
    loss = loss_of(fg, case)
    compiled = fg.jit(fg.value_and_grad(loss))
    for x, slope in zip(POINTS, slopes(case), strict=True):
        close(compiled(x)[0], loss_of(Python, case)(x), rtol=1e-12, atol=0)
        close(compiled(x)[1], slope)
    close(fg.jit(fg.vmap(fg.grad(loss)))(POINTS), slopes(case))
