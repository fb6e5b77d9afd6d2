"""A true kink in one term keeps its convention, and hides the slope of no other."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import funcgrad as fg
from funcgrad.singular import settle

X = np.random.default_rng(0).normal(size=(4, 3))
Y, ZERO = np.array([1.0, 0, 1, 1]), np.zeros(3)
GRADIENT, HESSIAN = (0.5 - Y) @ X, X.T @ X / 4


def positive_part(x):
    return np.where(x > 0, x, 0)


def symlog(x):
    return np.sign(x) * np.log1p(abs(x))


def logistic(z, y):
    return positive_part(z) - z * y + np.log1p(np.exp(-abs(z)))


def loss(w):
    return np.sum(logistic(X @ w, Y))


def lasso(w):
    return 0.1 * np.sum(abs(w))


PENALTIES = {
    "lasso": (lasso, 0),
    "weak": (lambda w: 1e-10 * lasso(w), 0),
    "strong": (lambda w: 1e7 * lasso(w), 0),
    "two": (lambda w: lasso(w) + np.sum(abs(np.diff(w))), 0),
    "hinges": (lambda w: np.sum(np.where(w >= 0, w, 0)) + positive_part(w[0] - w[1]), 1),
    "maximum": (np.max, 1 / 3),
    "median": (np.median, 1 / 3),
    "group": (lambda w: np.sqrt(w[1:] @ w[1:]), 0),
    "count": (np.count_nonzero, 0),
}


@pytest.mark.parametrize("name", PENALTIES)
def test_a_penalty_keeps_its_convention_beside_a_smooth_loss(name):
    penalty, slope = PENALTIES[name]
    for jacobian in fg.jacrev, fg.jacfwd:
        assert_allclose(jacobian(lambda w: loss(w) + penalty(w))(ZERO), GRADIENT + slope)


def in_between(w):
    z = X @ w
    return np.sum(positive_part(z)) + lasso(w) - z @ Y + np.sum(np.log1p(np.exp(-abs(z))))


def by_branches(w):
    total = lasso(w)
    for x, y in zip(X, Y, strict=True):
        z = x @ w
        total += np.log1p(np.exp(-abs(z))) - z * y
        if z > 0:
            total += z
    return total


def by_two_loops(w):
    total = fg.scan(lambda t, row: (t + logistic(row[0] @ w, row[1]), None), 0.0, (X, Y))[0]
    return fg.fori_loop(0, 3, lambda k, t: t + abs(w[k]), total)


def many_terms(w):
    scales = 2.0 ** np.arange(16)
    rows = (
        logistic((X[k % 4] * c) @ w / c, Y[k % 4]) + abs(c * w[k % 3]) for k, c in enumerate(scales)
    )
    return sum(rows) / 4


def in_threes(w):
    a, b, c = w
    linear = positive_part(a) / 2 + abs(b) + positive_part(2 * a) / 4 + abs(c) - positive_part(-a)
    return linear - a + GRADIENT @ w


def by_elements_and_whole(w):
    z = X @ w
    return sum(map(positive_part, z)) + lasso(w) - z @ Y + np.sum(np.log1p(np.exp(-abs(z))))


@pytest.mark.parametrize(
    "f",
    [
        in_between,
        by_branches,
        by_two_loops,
        many_terms,
        in_threes,
        by_elements_and_whole,
        fg.jit(lambda w: loss(w) + lasso(w)),
        lambda w: np.exp(np.log(loss(w) + lasso(w))),
    ],
)
def test_however_the_terms_are_put_together(f):
    assert_allclose(fg.grad(f)(ZERO), GRADIENT)


def test_under_other_transforms():
    def f(w):
        return loss(w) + lasso(w[1:])

    points = np.array([ZERO, ZERO + 0.3])
    assert_allclose(fg.jit(fg.vmap(fg.grad(f)))(points), [GRADIENT, fg.grad(f)(points[1])])
    assert_allclose(fg.jvp(f, (ZERO,), (np.eye(3)[0],))[1], GRADIENT[0])
    assert_allclose(fg.hessian(f)(ZERO), HESSIAN)
    assert_allclose(fg.grad(f)(ZERO.astype(np.float32)), GRADIENT, rtol=1e-5)


def test_a_median_keeps_its_even_shares_beside_another_kink():
    def f(w):
        return np.median(w[1:]) + np.where(w > 0, 2 * w, w).sum()

    assert_allclose(fg.grad(f)(np.array([0, 1, 0, 1, 2, 1.0])) * 3, [3, 7, 3, 7, 6, 7])


def exprel(x):
    return np.where(x == 0, 1, np.expm1(x) / x)


def root(a):
    return optimize.brentq(lambda x: x**3 + x - 2 - a, 0, 3)


@pytest.mark.parametrize(
    ("f", "expected"),
    [
        (lambda x: exprel(x) + abs(x), 0.5),
        (lambda x: (3 * x if x != 0 else 0.0) + abs(x), 3),
        (lambda x: root(x if x != 0 else 0.0) + abs(x), 0.25),
        (lambda x: np.stack([symlog(x) + abs(3 * x), symlog(x), abs(3 * x)]), [1, 1, 0]),
        (lambda x: exprel(x) - symlog(x) / 2, 0),  # the chain rule is right, by two errors
        (lambda x: np.quantile([0, 1, 4] + 0 * x, 0.5 + x) + positive_part(x), 4),
    ],
)
def test_equalities_solvers_and_rows(f, expected):
    for jacobian in fg.jacrev, fg.jacfwd:
        assert_allclose(jacobian(f)(0.0), expected, atol=1e-8)


def test_true_kinks_in_several_terms_need_no_limit(monkeypatch):
    def quantile(w):
        misses = Y - X @ w - 1
        return np.sum(np.where(misses > 0, 0.3 * misses, -0.7 * misses)) + lasso(w)

    monkeypatch.setattr(settle, "resolve", None)
    assert_allclose(fg.jit(fg.grad(quantile))(ZERO), 0.7 * X.sum(0))


def bose(u):
    return np.where(u == 0, 1, u / np.expm1(u))


def by_parts(w):
    return np.array([1.0, -1]) @ positive_part(np.stack([w, -w]))


def test_a_guard_and_ties_that_cancel_beside_a_penalty():
    def f(w):
        return np.sum(np.exp(by_parts(X @ w)) * bose(X @ w)) + lasso(w)

    for jacobian in fg.jacrev, fg.jacfwd:
        assert_allclose(jacobian(f)(ZERO), X.sum(0) / 2)


def test_terms_in_different_units():
    units = np.array([1, 1e-6, 1e-15])

    def f(w):
        return np.sum(bose(X @ by_parts(w / units))) + lasso(w / units)

    assert_allclose(fg.grad(f)(ZERO) * units, -X.sum(0) / 2)


def test_a_penalty_that_shares_its_kink_with_a_part_of_the_loss():
    def f(p):
        size = abs(p)
        z = np.where(p > 0, p, 0) + np.log1p(np.exp(-size)) - np.log(2)
        both = np.stack([z, -z])
        return np.exp(np.array([1, -1]) @ np.where(both > 0, both, 0)) @ [1, 3] + size.sum()

    assert_allclose(fg.grad(f)(np.zeros(2)), [0.5, 1.5])
