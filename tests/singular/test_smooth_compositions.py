"""Functions that are smooth overall, made at random of singular parts, against mpmath.

Every part is zero where its arguments are, so at the origin all of them are singular at once.
`SMOOTH_COMPOSITIONS=300` draws that many new functions.
"""

import os

import mpmath as mp
import numpy as np
import pytest

import funcgrad as fg


def exprel(u, _):
    return np.where(u == 0, 1.0, np.expm1(u) / u) - 1


def softplus(u, _):
    return np.maximum(u, 0) + np.log1p(np.exp(-abs(u))) - np.log1p(1.0)


def sinc_of_norm(u, v):
    r = np.linalg.norm(np.stack([u, v]))
    return np.where(r > 0, np.sin(r) / r, 1.0) - 1 + u


def sum_in_order(u, v):
    return np.sum(np.expm1(np.sort(np.stack([u, v]))))


def matern(u, v):
    r = np.hypot(u, v)
    return (1 + r) * np.exp(-r) - 1 - r**3 / 3 + v


def smooth_matern(u, v):
    r = mp.hypot(u, v)
    return (1 + r) * mp.exp(-r) - 1 - r**3 / 3 + v


SIGNS, SLOPES = np.array([1.0, -1.0]), np.array([4.0, 1.0, 2.0])
MIRRORED = np.array([[1.0, 0.5], [-0.25, 2.0], [-1.0, -0.5], [0.25, -2.0]])


def mirrored(u, v):
    y = MIRRORED @ np.stack([u, v])
    return np.where(y > 0, y, 0) @ np.array([1, 2, -1, -2])


def two_layers(u, v):
    return np.maximum(np.eye(2) @ np.maximum(u * SIGNS, 0), 0) @ SIGNS + v


def both_extremes(u, v):
    y = np.stack([u, v])
    return np.expm1(y[np.argmax(y)]) + np.expm1(y[np.argmin(y)])


def middle(u, v):
    y = u * SLOPES
    return y[np.argsort(y)[1]] + np.median(v * SLOPES)


def folded_twice(u, v):
    return fg.fori_loop(0, 2, lambda _, y: -np.where(y > 0, 2 * y, y / 2), u) - v


def split_by_steps(u, v):
    def step(total, sign):
        return total + fg.cond(sign * u > 0, lambda: u, lambda: 0 * u), None

    return fg.scan(step, v, SIGNS)[0]


# Ties that cancel within one array, in an index, and across a product or a loop's steps.
CLASHES = [
    (mirrored, lambda u, v: u / 2 + 4.5 * v),
    (two_layers, lambda u, v: u + v),
    (both_extremes, lambda u, v: mp.expm1(u) + mp.expm1(v)),
    (middle, lambda u, v: 2 * u + 2 * v),
    (folded_twice, lambda u, v: u - v),
    (split_by_steps, lambda u, v: u + v),
    (lambda u, v: np.max(np.outer(SIGNS, SLOPES) * u, axis=1) @ SIGNS, lambda u, v: 5 * u),
]

# Each part, and the same function for mpmath.
PARTS = [
    (lambda u, v: np.maximum(u, v) + np.minimum(u, v), lambda u, v: u + v),
    (lambda u, v: np.sign(u) * abs(u), lambda u, v: u),
    (lambda u, v: np.where(u > 0, u, 0) - np.where(u < 0, -u, 0), lambda u, v: u),
    (lambda u, v: np.cbrt(u) ** 3, lambda u, v: u),
    (lambda u, v: np.cbrt(u**3) * np.exp(v), lambda u, v: u * mp.exp(v)),
    (lambda u, v: 2 * u if u != 0 else 0 * v, lambda u, v: 2 * u),
    (lambda u, v: np.copysign(np.sin(abs(u)), u), lambda u, v: mp.sin(u)),
    (lambda u, v: abs(u) * abs(u) + v, lambda u, v: u * u + v),
    (
        lambda u, v: np.cos(np.sqrt(u * u + v * v)) - 1 + u,
        lambda u, v: mp.cos(mp.hypot(u, v)) - 1 + u,
    ),
    (lambda u, v: np.arccos(np.cos(u)) ** 2 - v, lambda u, v: u * u - v),
    (lambda u, v: np.exp(np.log(u * u)) + v, lambda u, v: u * u + v),
    (exprel, lambda u, v: mp.expm1(u) / u - 1 if u else u),
    (softplus, lambda u, v: mp.log1p(mp.exp(u)) - mp.log(2)),
    (sinc_of_norm, lambda u, v: mp.sinc(mp.hypot(u, v)) - 1 + u),
    (sum_in_order, lambda u, v: mp.expm1(u) + mp.expm1(v)),
    (matern, smooth_matern),
]


def composition(rng, depth, parts):
    """The function for funcgrad, and the one for mpmath."""
    if not depth:
        a, b = map(float, rng.uniform(0.5, 2, 2) * rng.choice([-1, 1], 2))
        return (lambda x: a * x[0] + b * x[1],) * 2
    part = parts[rng.integers(len(parts))]
    inner = [composition(rng, depth - 1, parts) for _ in "uv"]
    return [lambda x, k=k: part[k](*(each[k](x) for each in inner)) for k in (0, 1)]


def exact(function, *orders):
    with mp.workdps(80):
        return float(mp.diff(lambda *x: function(x), (0, 0), orders, h=mp.mpf("1e-15")))


COUNT = int(os.environ.get("SMOOTH_COMPOSITIONS", "0"))


@pytest.mark.parametrize("seed", range(1000, 1000 + COUNT) if COUNT else range(16))
def test_the_derivatives_are_those_of_the_smooth_whole(seed):
    rng = np.random.default_rng(seed)
    order = 1 + seed % 2
    ours, smooth = composition(rng, 3 - order if seed % 4 != 3 else 2, PARTS + CLASHES)
    derivative = [fg.jacfwd, fg.jacrev][rng.integers(2)](ours if order == 1 else fg.grad(ours))
    found = (fg.jit(derivative) if seed % 8 < 2 else derivative)(np.zeros(2))
    if order == 1:
        expected = [exact(smooth, 1, 0), exact(smooth, 0, 1)]
    else:
        expected = [[exact(smooth, 2 - i - j, i + j) for j in (0, 1)] for i in (0, 1)]
    np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-10)


def in_loop(slope):
    return lambda x: fg.fori_loop(0, 2, lambda _, total: total + slope(x) / 2, np.zeros(2))


def in_one_lane(slope):
    return lambda x: fg.vmap(slope)(np.stack([x + np.array([1.0, 0.3]), x]))[1]


def sparse(f):
    return lambda x: fg.sparse_jacobian(lambda x: f(x)[None])(x).toarray()[0]


WAYS = [
    fg.grad,
    fg.jacfwd,
    sparse,
    lambda f: in_one_lane(fg.grad(f)),
    lambda f: in_loop(fg.grad(f)),
    lambda f: fg.jit(fg.grad(f)),
    lambda f: fg.jit(in_one_lane(fg.jacfwd(f))),
    lambda f: fg.jit(in_loop(fg.grad(f))),
]


@pytest.mark.parametrize("seed", range(1000, 1000 + COUNT) if COUNT else range(21))
def test_ties_that_cancel_are_found_with_no_pole_to_raise_a_doubt(seed):
    rng = np.random.default_rng(seed)
    part = CLASHES[seed % len(CLASHES)]
    ours, smooth = composition(rng, 1, [part]) if seed < 14 else composition(rng, 2, CLASHES)
    found = WAYS[seed % len(WAYS)](ours)(np.zeros(2))
    np.testing.assert_allclose(found, [exact(smooth, 1, 0), exact(smooth, 0, 1)], 1e-9, 1e-10)


@pytest.mark.parametrize("part", range(len(CLASHES)))
def test_ties_that_cancel_leave_the_curvature(part):
    ours, smooth = composition(np.random.default_rng(part), 1, [CLASHES[part]])
    found = fg.hessian(lambda x: np.exp(ours(x)))(np.zeros(2))
    expected = [exact(lambda x: mp.exp(smooth(x)), 2 - k, k) for k in range(3)]
    np.testing.assert_allclose(found.ravel()[[0, 1, 3]], expected, 1e-9, 1e-10)
