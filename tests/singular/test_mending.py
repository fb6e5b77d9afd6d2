"""A formula whose ties cancel keeps its slope under a true kink."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import funcgrad as fg
from funcgrad.singular import settle

OFFSETS, ZERO = np.array([1.0, 0, -1]), np.zeros(3)
MATRIX = np.array([[1.0, 2, 3], [0, 0, 1], [2, 1, 5]])


def positive_part(x):
    return np.where(x > 0, x, 0)


def symlog(x):
    return np.sign(x) * np.log1p(abs(x))


def softplus(x):
    return positive_part(x) + np.log1p(np.exp(-abs(x)))


def distance(x):
    """At zero its middle term has a true kink."""
    return abs(x + OFFSETS).sum()


def in_branches(p):
    total = 0.0
    for x, offset in zip(p, OFFSETS, strict=True):
        same = 0.0
        if x > 0:
            same += x
        if x < 0:
            same += x
        total += abs(same + offset)
    return total


def in_a_scan(p):
    return fg.scan(lambda total, x: (total + abs(symlog(x[0]) + x[1]), None), 0.0, (p, OFFSETS))[0]


CASES = {
    "symlog": (lambda p: distance(symlog(p)), OFFSETS),
    "parts": (lambda p: distance(positive_part(p) - positive_part(-p)), OFFSETS),
    "copysign": (lambda p: distance(np.copysign(np.sinh(abs(p)), p)), OFFSETS),
    "softplus": (lambda p: distance(softplus(p) - np.log(2)), OFFSETS / 2),
    "matrix": (lambda p: distance(MATRIX @ symlog(p)), OFFSETS @ MATRIX),
    "weighted": (lambda p: distance((1 + p[0]) * np.sign(p) * np.log1p(abs(p))), OFFSETS),
    "maximum": (lambda p: np.max(symlog(p) + np.array([1, 1, 0])), [0.5, 0.5, 0]),
    "hinge": (lambda p: np.sum(positive_part(symlog(p)) + 5 * symlog(p)), 5),
    "equality": (lambda p: distance(np.where(p == 0, 0, np.expm1(p)) + symlog(p)), 2 * OFFSETS),
    "branches": (in_branches, OFFSETS),
    "scan": (in_a_scan, OFFSETS),
    "solver": (lambda p: optimize.brentq(lambda y: y - distance(symlog(p)), -9, 9), OFFSETS),
}


@pytest.mark.parametrize("name", CASES)
def test_under_a_true_kink(name):
    f, expected = CASES[name]
    for derivative in fg.grad(f), fg.jacfwd(f), fg.jit(fg.grad(f)):
        assert_allclose(derivative(ZERO), expected, atol=1e-12)


def test_beside_a_callback():
    @fg.custom_jvp
    def doubled(x):
        return fg.pure_callback(lambda x: 2 * x, x, x)

    doubled.defjvp(lambda xs, dxs: (doubled(*xs), 2 * dxs[0]))
    assert_allclose(fg.grad(lambda p: doubled(distance(symlog(p))))(ZERO), 2 * OFFSETS)


def test_in_lanes_of_single_precision():
    points = np.array([ZERO, [0.5, 0, 0]], np.float32)
    gradients = fg.vmap(fg.grad(CASES["symlog"][0]))(points)
    assert_allclose(gradients, [OFFSETS, [2 / 3, 0, -1]], rtol=1e-6)


def minmod(p):
    return (np.sign(p[0]) + np.sign(p[1])) / 2 * np.minimum(abs(p[0]), abs(p[1]))


@pytest.mark.parametrize(
    ("f", "expected"),
    [
        (lambda p: np.sum(np.clip(p, 0, 0) + positive_part(p) + abs(p)), 0),
        (lambda p: np.sum(np.where(p > 0, p + 1, 0) + np.where(p < 0, p - 1, 0)), 0),
        (minmod, 0),
    ],
    ids=["kink", "jump", "two roots"],
)
def test_a_formula_that_is_not_smooth_keeps_its_convention(f, expected):
    assert_allclose(fg.grad(f)(ZERO), expected)


def test_a_mended_gradient_needs_no_limit(monkeypatch):
    monkeypatch.delattr(settle, "resolve")
    gradient = fg.jit(fg.grad(lambda w: softplus(MATRIX @ w).sum()))
    assert_allclose(gradient(ZERO), MATRIX.sum(0) / 2)


@pytest.mark.parametrize("derivative", [fg.grad, fg.jacfwd])
def test_a_mended_slope_is_not_corrected_again_by_its_term(derivative):
    mix, weights = np.array([[1.0, 2], [-3, 0.5]]), np.array([0.7, -0.2])

    def f(p):
        z = mix @ np.where(p > 0, p, np.expm1(np.minimum(p, 0)))
        softplus = np.where(z > 0, z, 0) + np.log1p(np.exp(-abs(z)))
        return weights @ softplus + abs(p).sum()

    assert_allclose(derivative(f)(np.zeros(2)), weights @ mix / 2)


def test_a_smooth_function_keeps_its_limit_whatever_its_terms_give():
    def f(p):
        return np.exp(np.clip(p, 0, None) - np.where(p < 0, -p, 0) + softplus(p)) @ OFFSETS

    assert_allclose(fg.jacfwd(f)(ZERO), 3 * OFFSETS)


def test_a_solver_on_the_side_that_is_not_taken_stays_unused():
    def f(p, a):
        return softplus(p).sum() * (optimize.toms748(lambda y: y * y - a, 0, 9) if a > 0 else 1.0)

    assert_allclose(fg.jit(fg.grad(f))(ZERO, -1.0), 0.5)


def test_a_checkpoint_is_mended_within_and_kept(monkeypatch):
    seen, screened = [], settle.screened
    monkeypatch.setattr(settle, "screened", lambda *xs: seen.append(xs[0]) or screened(*xs))
    found = fg.grad(lambda p: abs(fg.checkpoint(symlog)(p) + OFFSETS).sum())(ZERO)
    assert_allclose(found, OFFSETS)
    assert "checkpoint" in {x.name for x in seen[0].mended.values_and_slopes.primitives}


def test_a_product_that_is_written_twice_is_one_value():
    rows, targets = np.tile(MATRIX, (3, 1)), np.arange(1.0, 10)

    def f(p):
        return abs(np.sign(rows @ p) * np.log1p(abs(rows @ p)) - targets).sum()

    assert_allclose(fg.grad(f)(ZERO), -rows.sum(0))
