"""Comparing a transformed function of two parameters with the plain call and its differences."""

import re

import numpy as np

import funcgrad as fg

POINT = np.array([0.7, 1.3])


def flat(*arrays):
    return np.concatenate([np.ravel(x) for x in fg.tree.leaves(arrays)])


def differences(f, p=POINT, step=1e-3):
    def along(v):
        near, far = (np.asarray(f(p + k * step * v)) - f(p - k * step * v) for k in (1, 2))
        return (8 * near - far) / (12 * step)

    return np.stack([along(v) for v in np.eye(len(p))], axis=-1)


def assert_close(found, expected, tolerance):
    scale = max(np.abs(expected).max(initial=0), 1e-3)
    assert np.shape(found) == np.shape(expected)
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * scale, equal_nan=False)


def assert_first_order(f, p=POINT, tolerance=1e-8):
    """The value with its dtype, and one product with the Jacobian in each mode."""
    expected, jacobian, direction = np.asarray(f(p)), differences(f, p), np.array([0.6, -0.8])
    value, slope = fg.jvp(f, (p,), (direction,))
    assert value.dtype == expected.dtype
    assert_close(value, expected, tolerance / 100)
    assert_close(slope, jacobian @ direction, tolerance)
    weights = np.random.default_rng(0).normal(size=expected.shape)
    (pulled,) = fg.vjp(f, p)[1](weights.astype(expected.dtype))
    assert_close(pulled, np.tensordot(weights, jacobian, weights.ndim).real, tolerance)


def assert_every_transform(f, p=POINT, tolerance=1e-7):
    """For a scalar function: second order, `vmap` on either side of `grad`, and `jit`."""
    points = np.stack([p, 1.05 * p])
    slopes = np.stack([differences(f, q) for q in points])
    curvature = differences(lambda q: differences(f, q), p)
    assert_close(fg.hessian(f)(p), curvature, 100 * tolerance)
    assert_close(fg.jacrev(fg.grad(f))(p), curvature, 100 * tolerance)
    assert_close(fg.vmap(fg.grad(f))(points), slopes, tolerance)
    assert_close(fg.grad(lambda qs: fg.vmap(f)(qs).sum())(points), slopes, tolerance)
    compiled = fg.jit(fg.value_and_grad(f))
    for q, slope in zip(points, slopes, strict=True):
        assert_close(compiled(q)[0], f(q), tolerance / 100)
        assert_close(compiled(q)[1], slope, tolerance)


def largest_array(f, x):
    """The most elements that an array has in the program of the gradient."""
    shapes = re.findall(r": \w+\[([\d, ]+)\]", str(fg.trace(fg.grad(f))(x)))
    return max(np.prod(list(map(int, shape.split(",")))) for shape in shapes)
