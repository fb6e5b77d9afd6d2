"""Without `jit`, Python takes one side of each tied `if`. Several cut space into many pieces."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import funcgrad as fg


def logistic_loss(w, rows, labels, peek):
    total = 0.0
    for row, label in zip(rows, labels, strict=True):
        z = row @ w
        positive = 0.0
        if peek(z > 0):
            positive = z
        total = total + positive - label * z + np.log1p(np.exp(-abs(z)))
    return total


def by_table(holds):
    return {"True": 1, "False": 0}[repr(bool(holds))]


def drawn(seed, count=6):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(count, 3)), rng.integers(0, 2, count)


@pytest.mark.parametrize("seed", range(2))
def test_a_loop_of_tied_branches(seed):
    rows, labels = drawn(seed)
    arguments = np.zeros(3), rows, labels, lambda holds: holds
    assert_allclose(fg.grad(logistic_loss)(*arguments), (0.5 - labels) @ rows)
    assert_allclose(fg.hessian(logistic_loss)(*arguments), rows.T @ rows / 4)


@pytest.mark.parametrize("seed", range(2))
def test_tied_branches_that_only_values_can_decide(seed):
    rows, labels = drawn(seed)
    with pytest.raises(fg.TracingError):
        fg.jit(lambda w: logistic_loss(w, rows, labels, by_table))(np.zeros(3))
    gradient = fg.grad(logistic_loss)(np.zeros(3), rows, labels, by_table)
    assert_allclose(gradient, (0.5 - labels) @ rows)


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("seed", range(2))
def test_the_curvature_is_nan_only_if_its_sides_were_never_traced(seed, count):
    rows, labels = drawn(seed, count)
    hessian = fg.hessian(logistic_loss)(np.zeros(3), rows, labels, by_table)
    if count == 1 or not np.isnan(hessian).all():
        assert_allclose(hessian, rows.T @ rows / 4)


def same(x):
    return abs(x) if x >= 0 else -abs(x)


def test_a_mixed_derivative_where_an_equality_hides_an_inequality():
    def f(u, v):
        z = u - 2 * v
        return same((1.0 if z == 0 else np.expm1(z) / z) - 1)

    assert_allclose(fg.grad(lambda u: fg.grad(f, 1)(u, 0.0))(0.0), -2 / 3)


def test_a_formula_that_is_split_among_terms():
    def f(p):
        x = p[0] - p[1]
        curve = np.cos(abs(x)) + (np.maximum(x, 0) if x > 0 else np.minimum(x, 0))
        return np.exp(curve - 1) + same(p.sum())

    for derivative in fg.grad, fg.jacfwd:
        assert_allclose(derivative(f)(np.zeros(2)), [2, 0], atol=1e-12)


@pytest.mark.parametrize("weight", [-0.9, -1.1])
def test_a_mixed_derivative_of_branches_that_only_values_can_decide(weight):
    def f(u, v):
        z = u + weight * v
        return np.exp(abs(z) if by_table(z >= 0) else -abs(z))

    assert_allclose(fg.grad(lambda u: fg.grad(f, 1)(u, 0.0))(0.0), weight)


def same_by_table(x):
    return abs(x) if by_table(x >= 0) else -abs(x)


def test_a_mixed_derivative_tells_the_pieces_beside_an_equality_apart():
    def f(u, v):
        y, z = 0.4 * u - v, u + 0.3 * v
        return np.exp(y * np.exp(y) if by_table(y != 0) else 0.0) - 2 * np.exp(same_by_table(z))

    assert_allclose(fg.grad(lambda v: f(0.0, v))(0.0), -1.6)
    assert_allclose(fg.grad(lambda u: fg.grad(f, 1)(u, 0.0))(0.0), -1.8)
