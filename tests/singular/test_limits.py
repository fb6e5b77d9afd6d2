"""Derivatives at poles, equalities and ties, against formulas worked by hand."""

import math

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import funcgrad as fg
from funcgrad.singular import resolve
from funcgrad.singular.series import Interpreter

LOG3, SIGNS = math.log(3), np.array([1.0, -1.0])


def positive_part(x):
    return np.where(x > 0, x, 0)


def range_by_places(x):
    ends = np.array([-1.0, 1.0]) + 0 * x
    np.maximum.at(ends, [0, 0, 0], x * np.array([1, 2, 4]))
    np.minimum.at(ends, [1, 1, 1], x * np.array([1, 2, 4]))
    return ends.sum()


def bessel(x):
    """Smooth at 0, with the slope -1/2 and the curvature 1/12."""
    return np.cos(np.sqrt(x))


def logistic_loss(z):
    return np.maximum(z, 0) - z + np.log1p(np.exp(-abs(z)))


def mixture(w):
    return special.logsumexp(np.log(w) + np.log([0.9, 0.1]))


def box_cox(power):
    return LOG3 if power == 0 else (3.0**power - 1) / power


def exprel(x):
    safe = np.where(x == 0, 1, x)
    return np.where(x == 0, 1.0, np.expm1(safe) / safe)


def rotated(v):
    angle, x = np.sqrt(v @ v), np.array([1.0, 2, 3])
    if angle == 0:
        return x + 0 * v
    k = v / angle
    return x * np.cos(angle) + np.cross(k, x) * np.sin(angle) + k * (k @ x) * (1 - np.cos(angle))


def on_simplex(x):
    return special.logsumexp(np.log(np.stack([x[0], x[1], 1 - x[0] - x[1]])) + np.log([3, 1, 2]))


def turn_of(a):
    u, _, vt = np.linalg.svd(a)
    return (u @ vt)[0, 1]


def stretch_energy(a):
    u, _, vt = np.linalg.svd(a.reshape(2, 2))
    return np.sum((a.reshape(2, 2) - u @ vt) ** 2)


def leading_part(a):
    u, s, vt = np.linalg.svd(a)
    return s[0] * u[1, 0] * vt[0, 0]


def written_through_a_view(x):
    y = np.zeros(7)
    view = y[2:6].reshape(2, 2).T
    y[1:5] = x
    view[0] *= view[1]
    return np.sum(y * y)


def in_while(x):
    return fg.while_loop(lambda s: s[0] < 3, lambda s: (s[0] + 1, s[1] * bessel(x)), (0, 1.0))[1]


def lost_among_padding(x, offset):
    y = np.concatenate([(offset + x * SIGNS) - offset, np.zeros(398) * x])
    return positive_part(y) @ np.r_[SIGNS, np.ones(398)]


def misordered(x):
    """Rounding swallows a step in one term and not in the other, which turns the sign."""
    return positive_part(np.stack([(1e9 + x) - 1e9 - x / 2, -x / 2])) @ SIGNS


def guarded_once(x):
    def step(i, state):
        guard, total = state
        return np.where(i == 3, np.sin(x) ** 2, 1.0), total + np.where(guard > 0, x, 0)

    return fg.fori_loop(0, 6, step, (1 + 0 * x, 0 * x))[1]


def guarded_by_norm(x):
    lengths = np.linalg.norm(x) + np.zeros(2)
    return np.where((lengths * lengths) @ np.ones(2) > 0, x[0], 0)


def selected_twice(x):
    return positive_part(np.sum(x[x > 0])) - positive_part(np.sum(-x[x < 0]))


def running_range(x):
    y = x * np.array([1, 2, 4])
    return np.maximum.accumulate(y)[-1] + np.minimum.accumulate(y)[-1]


def decay_until(end):
    def step(state):
        size = np.minimum(0.25, end - state[0])
        return state[0] + size, state[1] * np.exp(-size)

    return fg.while_loop(lambda state: state[0] < end, step, (0.0, 1.0))[1]


def looked_up(x):
    """The kink at a knot of the table cancels that of `abs`. The loop gives only an integer."""
    cell = fg.while_loop(lambda k: k + 1 < x, lambda k: k + 1, 0)
    return cell**2 + (2 * cell + 1) * (x - cell) - abs(x - 2)


def stresses(strain):
    principal = np.linalg.eigvalsh(strain + strain.T)
    return principal[0] + principal[1] + np.max(principal)


def attenuation(x):
    return np.where(abs(x) > 0, (1 - np.exp(-1e7 * x)) / x, 1e7) / 1e14


SLOPES = {
    "mixture": (mixture, [0, 1], [9, 1]),
    "simplex": (on_simplex, [0, 1], [1, -1]),
    "bessel": (bessel, 0, -0.5),
    "geodesic": (lambda x: np.arccos(x) ** 2, 1, -2),
    "odd powers": (lambda x: x**0.3 * x**0.7, 0, 1),
    "reciprocals": (lambda x: 1 / (1 + 1 / x), 0, 1),
    "logit": (lambda x: special.expit(special.logit(x) + 1), 0, math.e),
    "erf": (lambda x: special.erf(np.sqrt(x)) ** 2, 0, 4 / math.pi),
    "solve": (lambda x: np.linalg.solve(np.eye(2) + np.sqrt(x) ** 2, np.ones(2)).sum(), 0, -4),
    "polar form": (lambda x: np.hypot(*x) * np.cos(np.arctan2(x[1], x[0])), [0, 0], [1, 0]),
    "flat": (lambda x: np.where(x == 0, 0, np.exp(-1 / x**2)) + x, 0, 1),
    "symlog": (lambda x: np.sign(x) * np.log1p(abs(x)), 0, 1),
    "product twice": (lambda x: np.sign(np.ones(2) @ x) * abs(np.ones(2) @ x), [0, 0], [1, 1]),
    "elu": (lambda x: np.where(x > 0, x, np.expm1(np.minimum(x, 0))), 0, 1),
    "skipped term": (lambda x: sum(2 * t * x[0] for t in x if t != 0), [1, 0], [4, 2]),
    "truth": (lambda x: 3 * x if x else 0.0, 0, 3),
    "tolerance": (lambda x: 2.0 if np.allclose(x, 1) else x @ x, [1, 1], [2, 2]),
    "exprel": (exprel, 0, 0.5),
    "box-cox": (box_cox, 0, LOG3**2 / 2),
    "rodrigues": (rotated, [0, 0, 0], [[0, 3, -2], [-3, 0, 1], [2, -1, 0]]),
    "polar factor": (turn_of, 2 * np.eye(2), [[0, 0.25], [-0.25, 0]]),
    "unused vectors": (leading_part, np.diag([3, 0, 0]), np.eye(3, k=-1) * [1, 0, 0]),
    "scan": (lambda x: fg.scan(lambda c, a: (c * bessel(a * x), c), 1.0, np.arange(4.0))[0], 0, -3),
    "while": (in_while, 0, -1.5),
    "checkpoint": (fg.checkpoint(bessel), 0, -0.5),
    "inner jit": (lambda x: fg.jit(bessel)(x), 0, -0.5),
    "inner point": (lambda t: fg.grad(lambda x: bessel(t * t * x))(0.0), 3, -3),
    "inner value": (lambda x: fg.grad(bessel)(x) ** 2, 0, -1 / 12),
    "far in a tail": (lambda x: 1e194 / (1 + np.exp(-30 * x)), -15, 30e194 * math.exp(-450)),
    "tiny quotient": (lambda x: np.log(1 / np.maximum(x, 1e-200)), 1e-170, -1e170),
    "view": (written_through_a_view, [1, 2, 3, 4], [2, 36, 30, 0]),
    "leading zero": (lambda c: np.polyval(np.polymul(c, [1, 2]), 2), [0, 1], [8, 4]),
    "remainder": (lambda c: np.polyval(np.polydiv(c, [1, 0, 1])[1], 2), [1, 0, 2], [-1, 2, 1]),
    "trimmed": (lambda c: np.polyval(np.trim_zeros(c), 2), [0, 1], [2, 1]),
    "extracted": (lambda x: np.extract(x, x).sum() + x[np.argwhere(x)].sum(), [0, 1], [2, 2]),
    "lost step": (lambda x: positive_part(x * SIGNS + [1e6, 0] - [1e6, 0]) @ SIGNS, 0, 1),
    "lost in padding": (lambda x: lost_among_padding(x, 1e9), 0, 1),
    "lost far off": (lambda x: lost_among_padding(x, 1e15), 0, 1),
    "misordered": (misordered, 0, 0.5),
    "squared element": (lambda x: np.where(x[0] * x[0] > 0, x[0], 0), [0, 0], [1, 0]),
    "sum of squares": (lambda x: np.where(x**2 @ np.ones(2) > 0, x[0], 0), [0, 0], [1, 0]),
    "either sign": (lambda x: x[0] * ((x[0] * x[1] > 0) | (x[0] * x[1] < 0)), [0, 0], [1, 0]),
    "turning point": (lambda x: np.where(np.sin(x) @ [1] < 1, x[0], np.pi / 2), [np.pi / 2], [1]),
    "half angle": (lambda x: np.sign(np.pi - x) * np.sqrt(2 + 2 * np.cos(x)), np.pi, -1),
    "last step": (decay_until, 1, -math.exp(-1)),
    "looked up": (looked_up, 2, 4),
    "attenuation": (attenuation, 0, -0.5),
    "two squares": (lambda x: np.where(x[0] * x[0] < 2 * x @ x, x[0], 0), [0, 0], [1, 0]),
    "beside a large one": (lambda x: positive_part(x[0] * SIGNS) @ SIGNS + x[1], [0, 1e14], [1, 1]),
    "fourth power": (lambda x: np.where(1 + x**4 > 1, x, 0), 0, 1),
    "expanded": (lambda x: (x[0] - 1e3) * (x @ x - 2e3 * x.sum() + 2e6 > 0), [1e3, 1e3], [1, 0]),
    "largest eigenvalue": (stresses, np.eye(3), 2 * np.eye(3)),
    "guarded once": (guarded_once, 0, 6),
    "guarded by a norm": (guarded_by_norm, [0, 0], [1, 0]),
    "selected twice": (selected_twice, [0, 0], [1, 1]),
    "running range": (running_range, 0, 5),
    "small scale": (lambda x: positive_part(x * SIGNS) @ SIGNS * np.exp(x / 1e-12), 0, 1),
    "cast": (lambda x: (x * SIGNS + 1).astype(int) * x * SIGNS @ SIGNS, 0, 1),
    "rounded": (lambda x: np.round(x * SIGNS + 0.5) * x * SIGNS @ SIGNS, 0, 1),
    "quotient": (lambda x: (x * SIGNS // 1 + 1) * x * SIGNS @ SIGNS, 0, 1),
    "wrapped": (lambda x: ((y := x * SIGNS % 1) - y * y) @ SIGNS, 0, 0),
    "partition": (lambda x: (y := x * np.array([4, 1, 2]))[np.argpartition(y, 1)[1]], 0, 2),
    "filtered": (lambda x: (y := x[x > 0])[y.argmax()] + y[y.argmin()], [1, 1, -1], [1, 1, 0]),
    "one sign twice": (lambda x: (s := np.sign(x)) * np.log1p(s * x), 0, 1),
    "repeats": (lambda x: (y := x * np.array([1, 1, 2, 4, 4])).max() + y.min(), 0, 5),
    "midrange": (lambda x: np.max(x * np.array([1, 2, 4])) + np.min(x * np.array([1, 2, 4])), 0, 5),
    "maximum.at": (range_by_places, 0, 5),
    "reduceat": (lambda x: np.fmax.reduceat(x * np.kron(SIGNS, [1, 2, 4]), [0, 3]) @ SIGNS, 0, 5),
    "shift": (lambda x: (m := x[x.argmax()]) + np.log(np.exp(x - m).sum()), [1, 1], [0.5, 0.5]),
    # These have no derivative, or not in every variable.
    "root": (lambda x: np.sqrt(np.sqrt(x) ** 2), 0, np.inf),
    "kink": (lambda x: np.sqrt(x * x), 0, 0),
    "jump": (lambda x: np.where(x == 0, 5.0, x), 0, 0),
    "entropy": (lambda x: sum(p * np.log(p) if p != 0 else 0.0 for p in x), [0, 1], [0, 1]),
    "first of two": (lambda x: x[x.argmax()] + 3 * x[x.argmin()], [1, 1], [4, 0]),
    "nested ties": (lambda x: np.maximum(np.maximum(*x[:2]), x[2]), [1, 1, 1], [0.25, 0.25, 0.5]),
    "lasso": (lambda x: (3 * x[0] if x[0] != 0 else 0.0) + abs(x[1]), [0, 0], [3, 0]),
    "pole and ties": (
        lambda x: mixture(x[:2]) + x[2:].max(),
        [0, 1, 0, 0, 0],
        [9, 1, *[1 / 3] * 3],
    ),
}

CURVATURES = {
    "logistic": (logistic_loss, 0, 0.25),
    "signed square": (lambda x: (np.sign(x) * x) ** 2, 0, 2),
    "huber": (lambda x: np.where(abs(x) < 1, abs(x) ** 2 / 2, abs(x) - 0.5), 0, 1),
    "sort": (lambda x: np.sum(np.sort(x) ** 2), [1, 1], 2 * np.eye(2)),
    "variance": (lambda x: np.std(x) ** 2, [1, 1], np.eye(2) - 0.5),
    "matern": (lambda x: (1 + (r := np.linalg.norm(x))) * np.exp(-r), [0, 0], -np.eye(2)),
    "modulus": (lambda x: abs(x[0] + 1j * x[1]) ** 2, [0, 0], 2 * np.eye(2)),
    "box-cox": (box_cox, 0, LOG3**3 / 3),
    "rest shape": (stretch_energy, [1, 0, 0, 1], np.eye(4) + np.eye(4)[[0, 2, 1, 3]]),
    "eigenvalues": (
        lambda x: np.sum(np.linalg.eigvalsh(np.array([[x[0], x[1]], [x[1], x[2]]])) ** 2),
        [1, 0, 1],
        np.diag([2, 4, 2]),
    ),
}


def check(derivative, x, expected):
    assert_allclose(derivative(np.array(x, float)), expected, rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize("name", SLOPES)
def test_slope(name):
    f, x, expected = SLOPES[name]
    check(fg.jacrev(f), x, expected)
    check(fg.jacfwd(f), x, expected)


@pytest.mark.parametrize(
    "name", ["mixture", "skipped term", "box-cox", "polar factor", "while", "filtered"]
)
def test_compiled_slope(name):
    f, x, expected = SLOPES[name]
    check(fg.jit(fg.grad(f)), x, expected)


@pytest.mark.parametrize("name", CURVATURES)
def test_curvature(name):
    f, x, expected = CURVATURES[name]
    check(fg.hessian(f), x, expected)


@pytest.mark.parametrize("name", [*list(SLOPES)[::3], "nested ties", "jump", "entropy"])
def test_probes_are_right_wherever_they_answer(name, monkeypatch):
    monkeypatch.setattr(resolve, "MOST_SERIES_WORK", 0)
    f, x, expected = SLOPES[name]
    check(fg.jacrev(f), x, expected)


@pytest.mark.parametrize("at_zero", [1, 1.0, np.float32(1)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_formula_for_one_point_may_have_another_dtype(at_zero, dtype):
    slope = fg.grad(lambda x: at_zero if x == 0 else np.expm1(x) / x)(dtype(0))
    assert slope.dtype == dtype
    assert_allclose(slope, 0.5, rtol=1e-6)


def test_the_formula_for_one_point_may_have_other_aux():
    def f(x):
        return (0.0, {"skipped": x + 1}) if x == 0 else (3 * x, None)

    assert fg.grad(f, has_aux=True)(0.0) == (3, {"skipped": 1})


def test_a_limit_in_single_precision_of_a_result_in_double():
    weights = np.array([[0.3, 0.7], [-0.3, -0.7]])
    slope = fg.grad(lambda x: positive_part(weights @ x) @ SIGNS)(np.zeros(2, np.float32))
    assert_allclose(slope, weights[0], rtol=1e-6)


def test_a_determinant_by_its_logarithm_has_its_slope_at_a_singular_matrix():
    def rebuilt(a, *, is_guarded=False):
        sign, logarithm = np.linalg.slogdet(a)
        return np.where(sign > 0, logarithm, 0) if is_guarded else sign * np.exp(logarithm)

    assert_allclose(fg.grad(rebuilt)(np.ones((2, 2))), [[1, -1], [-1, 1]], rtol=1e-6)
    assert not fg.grad(rebuilt)(np.ones((2, 2)), is_guarded=True).any()


def test_a_loop_ends_when_its_values_settle_though_its_tangents_do_not():
    def f(x):
        def step(state):
            y = 2 * (1e17 + x) - 2e17 - state[0]
            return y, abs(y - state[0]) > 0

        settled = fg.while_loop(lambda state: state[1], step, (0 * x, True))[0]
        return np.where(settled > 1, 0, 2 * positive_part(x * SIGNS) @ [1, 2] + x)

    assert fg.grad(f)(0.0) == 1


def test_the_ties_of_a_maximum_whose_length_only_the_run_decides():
    def square(x, count):
        return (x * np.tile(SIGNS, 900))[:count].max() ** 2

    assert_allclose(fg.jit(fg.hessian(square))(0.0, np.array(1000)), 2)


def test_limits_in_a_complex_argument():
    assert_allclose(fg.grad(bessel, holomorphic=True)(0j), -0.5)
    assert_allclose(fg.grad(lambda z: (abs(z) * np.sign(z)).imag)(0j), -1j)
    assert fg.grad(lambda z: positive_part(z.imag * SIGNS) @ SIGNS)(1 + 0j) == -1j
    assert fg.grad(lambda z: 0.0 if z == 0 else (3 * z).real)(0j) == 3
    assert fg.grad(lambda x: (2 * z).imag if (z := 1j * x) else 0.0)(0.0) == 2


def skipping(c, x):
    return c * x if c != 0 else 0 * x


@pytest.mark.parametrize(
    "f",
    [
        lambda c: fg.fori_loop(0, 2, lambda _, x: x + skipping(c, x) / 2, 1.0),
        lambda c: fg.vmap(lambda x: skipping(c, x))(np.ones(2)).mean(),
        lambda c: fg.checkpoint(skipping)(c, 1.0),
        lambda c: fg.grad(lambda x: skipping(c, x))(1.0),
        lambda c: optimize.brentq(lambda x: x - 1 - skipping(c, x), 0, 3),
        lambda c: optimize.brentq(lambda x: x - 1 - np.sqrt(c) ** 2, 0, 3),
    ],
    ids=["loop", "vmap", "checkpoint", "grad", "solver", "solver's pole"],
)
def test_a_singular_parameter_in_an_inner_function(f):
    assert_allclose(fg.grad(f)(0.0), 1, rtol=1e-8)


def test_a_singular_parameter_in_a_compiled_solver():
    slope = fg.jit(fg.grad(lambda c: optimize.brentq(lambda x: x - 1 - skipping(c, x), 0, 3)))
    assert_allclose([slope(0.0), slope(0.5)], [1, 4], rtol=1e-8)


def test_every_transform_takes_the_limit():
    assert_allclose(fg.value_and_grad(bessel)(0.0), (1, -0.5))
    assert_allclose(fg.jvp(bessel, (0.0,), (2.0,)), (1, -1))
    assert_allclose(fg.vjp(bessel, 0.0)[1](2.0), [-1])
    assert_allclose(fg.linearize(bessel, 0.0)[1](2.0), -1)
    assert_allclose(fg.hvp(bessel)(0.0, 12.0), 1)
    assert_allclose(fg.grad(fg.grad(fg.grad(exprel)))(0.0), 1 / 4)
    assert_allclose(fg.grad(bessel)(np.float32(0)), -0.5, rtol=1e-6)
    assert_allclose(fg.sparse_jacobian(bessel)(np.zeros(2)).toarray(), -np.eye(2) / 2)
    hessian = fg.sparse_hessian(lambda x: np.sum(logistic_loss(x)))(np.zeros(2))
    assert_allclose(hessian.toarray(), np.eye(2) / 4)


def test_a_sparse_pattern_has_the_entries_that_an_equality_hides():
    jacobian = fg.sparse_jacobian(lambda x: np.stack([3 * t if t != 0 else 0.0 for t in x]))
    assert_allclose(jacobian(np.array([0.0, 1.0])).toarray(), 3 * np.eye(2))


def test_a_kink_in_one_lane_or_row_does_not_reach_another():
    def f(x):
        return np.sign(x[0]) * abs(x[0]) + np.maximum(np.maximum(x[1], x[2]), x[3])

    x = np.array([[0.0, 1, 2, 3], [1, 1, 1, 1]])
    assert_allclose(fg.jit(fg.vmap(fg.grad(f)))(x), [[1, 0, 0, 1], [1, 0.25, 0.25, 0.5]])
    for jacobian in fg.jacfwd, fg.jacrev:
        assert_allclose(jacobian(lambda x: np.stack([np.sign(x) * abs(x), abs(x)]))(0.0), [1, 0])


def test_a_few_singular_lanes_among_many():
    x = np.linspace(-1, 1, 101)
    with np.errstate(all="ignore"):
        expected = np.where(x == 0, 0.5, np.exp(x) / x - np.expm1(x) / x**2)
    assert_allclose(fg.jit(fg.vmap(fg.jacfwd(exprel)))(x), expected, rtol=1e-12)


def test_lanes_that_take_different_steps():
    def f(x, steps):
        return fg.fori_loop(0, steps, lambda _, y: y * bessel(x), 1.0)

    assert_allclose(fg.vmap(fg.grad(f))(np.zeros(3), np.arange(3)), [0, -0.5, -1], atol=1e-15)


def test_a_derivative_in_a_compiled_loop_takes_its_own_limit():
    def descend(z):
        return fg.fori_loop(0, 9, lambda _, z: z - slope(z) / fg.grad(slope)(z), z)

    slope = fg.grad(lambda z: logistic_loss(z) + z / 4)
    assert_allclose(fg.jit(descend)(0.0), LOG3)


def test_numba_takes_the_limit():
    slope = fg.jit(fg.grad(bessel)).to_numba(1.0)
    assert_allclose(numba.njit(lambda x: slope(x))(0.0), -0.5)


def test_an_optimiser_leaves_a_bound_that_is_no_optimum():
    likelihoods = np.array([[0.9, 0.1], [0.8, 0.3], [0.2, 0.7]])

    def loss(w):
        logs = np.log(np.stack([w[0], 1 - w[0]])) + np.log(likelihoods)
        return -np.sum(special.logsumexp(logs, axis=1))

    found = optimize.minimize(fg.jit(fg.value_and_grad(loss)), [0.0], jac=True, bounds=[(0, 1)])
    best = optimize.minimize_scalar(lambda w: loss([w]), bounds=(0, 1))
    assert_allclose(found.fun, best.fun)


def test_a_large_hessian_needs_no_series(monkeypatch):
    monkeypatch.setattr(resolve, "limits_by_series", None)
    x = np.random.default_rng(0).normal(size=(5000, 6))
    hessian = fg.jit(fg.hessian(lambda w: np.mean(logistic_loss(x @ w))))
    assert_allclose(hessian(np.zeros(6)), x.T @ x / 20_000, rtol=0, atol=1e-12)


def test_results_that_are_not_finite_call_for_no_series(monkeypatch):
    monkeypatch.setattr(resolve, "limits_by_series", None)
    x = np.array([-1.0, 0, 0.5, 1, 2])
    _, slopes = fg.jvp(lambda a: stats.beta.logcdf(x, a, 1.0), (2.0,), (1.0,))
    assert_allclose(slopes[2:], [np.log(0.5), 0, 0])


def test_running_the_other_branch_leaves_the_state_of_one_call():
    class Model:
        depth, calls = 1.0, 0

        def energy(self, depth):
            self.calls += 1
            if depth != self.depth:
                self.depth = depth
            return self.calls * self.depth**2

    model = Model()
    assert fg.value_and_grad(model.energy)(1.0) == (1, 2)
    assert (model.depth, model.calls) == (1.0, 1)


def test_a_function_that_cannot_run_twice_is_refused_at_an_equality():
    batches = iter([2.0, 3.0, 4.0])

    def f(c):
        batch = next(batches)
        return batch * c if c != 0 else 0.0

    with pytest.raises(fg.TracingError, match=r"test_limits\.py:\d+.*cannot be run again"):
        fg.grad(f)(0.0)
    assert fg.grad(f)(1.0) == 3


def test_a_nan_is_explained_with_its_line_and_a_way_out():
    def narrow(x):
        edge = np.sqrt(x[0] - 10 * x[1]) ** 2
        return edge * np.exp(np.sqrt(x[1]) ** 2)

    assert np.isnan(fg.grad(narrow)(np.zeros(2))).all()
    for f in narrow, lambda x: fg.grad(narrow)(x)[0]:
        found = fg.explain(f)(np.zeros(2)).first_nonfinite()
        assert (found.operation, found.source.line) == ("sqrt", narrow.__code__.co_firstlineno + 1)
        assert "custom_jvp" in str(found)
    found = fg.explain(lambda a: np.linalg.eigh(a)[1][0, 1])(np.eye(2)).first_nonfinite()
    assert found.operation == "eigh" and "Values repeat" in found.advice


def test_explain_shows_the_gradient_that_grad_gives():
    graph = fg.explain(bessel)(0.0)
    assert graph["x"].gradient == -0.5 and "a limit" in str(graph)
    assert graph.first_nonfinite() is None


def test_series_expand_only_the_elements_that_move_inside_the_domain(monkeypatch):
    sizes, expand = [], Interpreter._integrated

    def counted(self, equation, operands):
        if equation.primitive.name == "arcsin":
            sizes.append(operands[0].shape[0])
        return expand(self, equation, operands)

    def total(x):
        angles = np.arcsin(np.where(x > 5, 0.5, np.sqrt(x)))
        return np.sum(np.where(x < 1, angles**2, 0))

    monkeypatch.setattr(Interpreter, "_integrated", counted)
    gradient = fg.grad(total)(np.array([0.0, 0.25] + [2.0, 9.0] * 20))
    assert_allclose(gradient, [1, np.pi / 6 / np.sqrt(0.25 * 0.75)] + [0] * 40)
    assert max(sizes) == 2


def test_log1p_and_expm1_have_limits_at_zero_and_at_their_poles():
    def total(x):
        root = np.sqrt(x[0])
        return (
            np.log1p(root) * np.expm1(root) + np.expm1(2 * np.log1p(x[1])) + x[1] + np.log1p(x[2])
        )

    assert_allclose(fg.grad(total)(np.array([0.0, -1.0, 1.0])), [1, 1, 0.5])


def test_values_that_are_merely_close_do_not_tie_in_a_limit():
    def f(x):
        steps = np.diff(0.1 * x[1:])
        return exprel(x[0]) + np.sum(abs(steps)) + np.max(x[1:]) + np.sum(np.hypot(steps, steps))

    x, slope = np.r_[0, 300 + 0.001 * np.arange(5)].astype(np.float32), 0.1 + 0.1 * 2**0.5
    assert_allclose(fg.grad(f)(x), [0.5, -slope, 0, 0, 0, 1 + slope], rtol=1e-5, atol=1e-6)


def test_a_rounding_error_is_no_pole():
    def f(x):
        return np.where(x == 0, 1, (np.sqrt(2 + x) ** 2 - 2) / x) + exprel(x)

    assert_allclose(fg.grad(f)(0.0), 0.5)


def test_one_tie_among_many_inputs_in_single_precision():
    def f(x):
        return positive_part(x[0]) - positive_part(-x[0]) + x[1:].sum()

    assert_allclose(fg.grad(f)(np.r_[0, np.ones(100_000)].astype(np.float32)), 1, rtol=1e-3)
