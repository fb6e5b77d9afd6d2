"""Which version of a program a call runs, and that all versions agree."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import funcgrad as fg
from funcgrad.runtime import kernel
from funcgrad.singular import resolve, settle, variants

X = np.array([-1.0, 0.0, 0.5, 1.0] * 8)


@pytest.fixture
def compiled(monkeypatch):
    """For each kernel that is made, whether its products are plain."""
    made, make = [], kernel.Kernel.__init__

    def noting(self, variant, options):
        made.append(variant.has_plain_products)
        make(self, variant, options)

    monkeypatch.setattr(kernel.Kernel, "__init__", noting)
    return made


def filtered(p, data):
    def step(level, seen):
        miss = seen - level / p[0]
        is_missing = np.isnan(seen)
        return np.where(is_missing, level, level + p[1] * miss), np.where(is_missing, 0, miss**2)

    return np.sum(fg.scan(step, 1.0, data)[1])


def test_products_are_plain_until_a_call_meets_a_nan(compiled):
    p, clean = np.array([2.0, 0.3]), np.sin(np.arange(300.0))
    gaps, gradient = np.where(clean > 0.9, np.nan, clean), fg.jit(fg.grad(filtered))
    first = gradient(p, clean)
    assert compiled == [True]
    for _ in range(4):
        assert_allclose(gradient(p, gaps), fg.grad(filtered)(p, clean[clean <= 0.9]), rtol=1e-13)
    assert all(np.array_equal(gradient(p, clean), first) for _ in range(20))
    assert compiled == [True, False]


def test_an_error_of_the_careful_version_is_raised():
    def f(p, data, index):
        return fg.grad(filtered)(p, data)[index]

    with pytest.raises(IndexError):
        fg.jit(f)(np.array([2.0, 0.3]), np.full(300, np.nan), np.array([2]))


def test_a_nan_cannot_decide_a_branch():
    def f(p, data):
        return np.where(fg.grad(lambda p: filtered([2.0, p], data))(p) < 1e9, 1, 2)

    assert fg.jit(f)(0.3, np.r_[np.ones(300), np.nan]) == 1


def network(weights, relu):
    x = np.zeros(3)
    for w, b in weights:
        x = relu(w @ x + b)
    return np.sum(x)


def classifier(weights, relu, has_bias):
    """Rows of padding tie in every layer, and in the shift of the logits."""
    x = np.array([[0.0, 0, 0], [1, 2, 4], [0, 0, 0]])
    for k, (w, b) in enumerate(weights):
        x = relu(x) if k else x
        x = x @ (w + np.eye(3)) + b if has_bias else x @ (w + np.eye(3))
    return np.sum(np.exp(x - np.max(x, axis=1, keepdims=True)))


def from_one_vector(p):
    y = np.zeros((4, 3)) @ p[:9].reshape(3, 3) + p[9:]
    return np.sum(np.where(y > 0, y, 0))


def reservoir(rate):
    """It is often empty, whatever the rate."""

    def step(store, rain):
        store = store + rain
        return fg.cond(store > 0, lambda: store - np.minimum(store, rate), lambda: store), store

    return np.sum(fg.scan(step, 0.0, np.array([0.0, 0, 1, 0, 0, 0, 0, 2]))[1])


def pooled_twice(x):
    """Each winner equals the maximum, which is no tie."""
    for _ in range(2):
        out = np.full(2, -np.inf) + 0 * x[0]
        np.maximum.at(out, [0, 0, 1, 1], x)
        x = np.partition(np.outer(out, [1.0, 1.1]).ravel(), 1)
    return np.sum(x)


def looked_up(x):
    cell = np.clip(np.floor(np.exp(x)), 0, 2).astype(int)
    return np.sum(np.arange(3.0)[cell] * x)


def by_where(x):
    return np.where(x > 0, x, 0)


LAYERS = [(np.ones((3, 3)), np.zeros(3))] * 3
ROUTINE = {
    "relu": (lambda w: network(w, lambda x: np.maximum(x, 0)), LAYERS),
    "relu by where": (lambda w: network(w, lambda x: np.where(x > 0, x, 0)), LAYERS),
    "padding": (lambda w: classifier(w, by_where, True), LAYERS),
    "padding, no bias": (lambda w: classifier(w, by_where, False), LAYERS),
    "padding, maximum": (lambda w: classifier(w, lambda x: np.maximum(x, 0), False), LAYERS),
    "one vector": (from_one_vector, np.zeros(12)),
    "reservoir": (reservoir, 0.7),
    "clip by where": (lambda x: np.sum(np.where(x < 0, 0, np.where(x > 1, 1, x))), X),
    "winners": (pooled_twice, np.array([1.0, 2, 4, 5])),
    "cells": (looked_up, X + 0.1),
    "soft threshold": (lambda x: np.sum(np.sign(x) * np.maximum(abs(x) - 0.2, 0)), X),
    "argmax": (lambda x: x[np.argmax(x)], X),
    "masked sort": (
        lambda x: np.sort(np.where(x > 0.7, np.cumsum(x) * x.size + np.arange(x.size), -np.inf))[
            -1
        ],
        X,
    ),
    "clip": (lambda x: np.sum(np.clip(x, 0, 1) ** 2), X),
    "lasso": (lambda x: np.sum(abs(x)) + np.max(x) + np.median(x), X),
    "masked root": (lambda x: np.sum(np.where(x > 0, np.sqrt(x), 0)), X),
    "norms": (lambda x: np.sum(np.linalg.norm(x[:, None] - x, axis=0)), X),
}


@pytest.mark.parametrize("name", ROUTINE)
def test_routine_ties_and_masks_leave_no_doubt(name, monkeypatch):
    monkeypatch.setattr(variants, "screened", None)
    f, x = ROUTINE[name]
    assert all(np.isfinite(leaf).all() for leaf in fg.tree.leaves(fg.grad(f)(x)))


def test_padding_is_looked_for_once_a_call_meets_a_tie(compiled):
    def loss(w, x):
        return np.sum(by_where(by_where(x @ w) @ w))

    w, x = np.array([[1.0, -2.0], [0.5, 3.0]]), np.array([[1.0, 2.0], [3.0, 4.0]])
    gradient = fg.jit(fg.grad(loss))
    gradient(w, x)
    assert len(compiled) == 1
    assert_allclose(gradient(w, x * [[1], [0]]), fg.grad(loss)(w, x[:1]))
    assert len(compiled) == 2


def test_ties_that_last_never_leave_the_kernel(monkeypatch):
    def energy(x):
        distances = np.sqrt((x[:, None] - x) ** 2)
        return np.sum(np.where(distances == 0, 0, 1 / distances) + distances)

    monkeypatch.setattr(settle, "resolve", None)
    assert_allclose(fg.jit(fg.grad(energy))(np.array([1.0, 3.0])), [-1.5, 1.5])


@pytest.mark.parametrize("transform", [lambda f: f, fg.jit])
def test_true_kinks_that_might_have_cancelled_need_no_limit(transform, monkeypatch):
    def f(x):
        return by_where(x * np.array([1.0, -1.0])) @ np.array([1.0, 2.0]) + 3 * x

    monkeypatch.setattr(settle, "resolve", None)
    assert transform(fg.grad(f))(0.0) == 3


PIXELS = np.linspace(0, 2, 4000)


def pooled(w):
    """In each window a constant background ties with itself, unless one pixel is brighter."""
    return np.sum(np.max(np.stack([np.ones(4000) * w[0]] * 3 + [PIXELS * w[1]]), axis=0))


@pytest.mark.parametrize("order", [1, -1])
def test_ties_that_last_need_no_limit_though_a_step_changes_their_number(order, monkeypatch):
    w, expected = np.array([1.0, 1.0]), [2000, PIXELS[2000:].sum()]
    monkeypatch.setattr(settle, "resolve", None)
    assert_allclose(fg.grad(lambda w: pooled(w[::order]))(w)[::order], expected)


def test_ties_that_cancel_are_found_among_many_that_last():
    def f(w):
        return pooled(w[:2]) + by_where(w[2] * np.array([1, -1]) + 1 - 1) @ np.array([1, -1])

    assert_allclose(fg.grad(f)(np.array([1.0, 1, 0])), [2000, PIXELS[2000:].sum(), 1])


def test_many_true_kinks_need_no_limit_though_rounding_could_keep_a_few_tied(monkeypatch):
    def rises(x):
        first, second = np.triu_indices(len(x), 1)
        return np.sum(by_where(x[first] - x[second]))

    monkeypatch.setattr(settle, "resolve", None)
    assert not fg.grad(rises)(np.ones(1000)).any()


def by_selects(a, b):
    return np.where(a * b > 0, np.where(abs(a) < abs(b), a, b), 0)


def by_branches(a, b):
    return fg.vmap(lambda a, b: fg.cond(a * b > 0, lambda: min(a, b, key=abs), lambda: 0.0))(a, b)


@pytest.mark.parametrize("argnums", [0, 1])
@pytest.mark.parametrize("limiter", [by_selects, by_branches])
def test_a_limiter_on_flat_data_needs_no_limit(limiter, argnums, monkeypatch):
    def advected(speed, u):
        def step(_, u):
            slope = limiter(u - np.roll(u, 1), np.roll(u, -1) - u)
            flux = speed * (u + (1 - speed) * slope / 2)
            return u - flux + np.roll(flux, 1)

        return fg.fori_loop(0, 30, step, u) ** 2 @ np.arange(100.0)

    top_hat = 1.0 + (abs(np.arange(100) - 30) < 10)
    monkeypatch.setattr(settle, "resolve", None)
    assert_allclose(
        fg.grad(advected, argnums)(0.41, top_hat), fg.jacfwd(advected, argnums)(0.41, top_hat)
    )


def entropy(p):
    q = p / p.sum()
    return -np.sum(np.where(q > 0, q * np.log(q), 0))


def variation(u):
    squares = np.diff(u) ** 2
    return np.sum(np.where(squares > 0, np.sqrt(squares), 0))


def lattice_energy(x):
    gaps = (x[:, None] - x + 2) % 4 - 2
    return np.exp(-(gaps**2)).sum()


@pytest.mark.parametrize(
    ("f", "x", "expected"),
    [
        (entropy, [1, 0, 0, 3], np.log(3) * np.array([3, 0, 0, -1]) / 16),
        (variation, [0, 0, 0, 1, 1], [0, 0, -1, 1, 0]),
        (lattice_energy, [0, 1, 2, 3], [0, 0, 0, 0]),
    ],
)
def test_guards_and_wraps_that_tie_need_no_limit(f, x, expected, monkeypatch):
    monkeypatch.setattr(settle, "resolve", None)
    found = fg.grad(f)(np.array(x, float))
    assert_allclose(found[np.nonzero(x)], np.array(expected)[np.nonzero(x)], atol=1e-15)


def test_a_declared_constant_is_no_sign_of_ties_that_cancel(monkeypatch):
    def f(x):
        return by_where(x * np.array([1.0, -1.0])) ** 2 @ np.ones(2) + x + fg.stop_gradient(2 * x)

    monkeypatch.setattr(settle, "resolve", None)
    assert fg.grad(f)(0.0) == 1


def test_a_true_singularity_needs_no_series(monkeypatch):
    monkeypatch.setattr(resolve, "limits_by_series", None)
    gradient = fg.jit(fg.grad(lambda x: np.sum(np.where(x != 0, x * np.log(abs(x)), 0))))
    assert_allclose(gradient(X[:4]), [1, 0, 1 - np.log(2), 1])
