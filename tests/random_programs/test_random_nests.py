"""Derivatives of random nests of loops agree with those of plain Python, at second order too.

`RANDOM_PROGRAMS=5000` makes a tenth as many of these.
"""

import os

import numpy as np
import pytest
from nest_writer import NestWriter, Plain
from sweep_writer import SweepWriter
from trials import _fenced

import funcgrad as fg
from funcgrad.options import using_options

COUNT = int(os.environ.get("RANDOM_PROGRAMS", 0)) // 10 or 16


def forward_over_reverse(f, v):
    return lambda x: fg.jvp(fg.grad(f), (x,), (v,))[1]


def reverse_over_reverse(f, v):
    return fg.grad(lambda x: np.sum(fg.grad(f)(x) * v))


def summed(f):
    return lambda xs: np.sum(fg.vmap(f)(xs))


# Each gives a gradient or, at order 2, the Hessian times v; with `lanes`, for a stack of points.
TRANSFORMS = [
    (1, False, lambda f, v: fg.jit(fg.grad(f))),
    (2, False, lambda f, v: fg.jit(reverse_over_reverse(f, v))),
    (1, True, lambda f, v: fg.jit(fg.vmap(fg.grad(f)))),
    (2, False, lambda f, v: fg.jit(forward_over_reverse(f, v))),
    (1, False, lambda f, v: fg.grad(fg.jit(f))),
    (1, True, lambda f, v: fg.jit(fg.grad(summed(f)))),
    (2, False, lambda f, v: reverse_over_reverse(fg.jit(f), v)),
    (2, True, lambda f, v: fg.jit(fg.grad(summed(lambda x: np.sum(fg.grad(f)(x) * v))))),
]


@pytest.mark.parametrize("seed", range(COUNT))
def test_a_random_nest(seed):
    options = {"longest_function": 150} if seed % 5 == 0 else {}
    compare(NestWriter(seed), seed, *TRANSFORMS[seed % len(TRANSFORMS)], options)


@pytest.mark.parametrize("seed", range(COUNT // 2))
def test_a_random_sweep(seed):
    options = [{}, {"fewest_independent_steps": 99}, {"least_tiled_work": 0, "tile_work": 50}]
    compare(SweepWriter(seed), seed, *TRANSFORMS[seed % len(TRANSFORMS)], options[seed % 3])


@pytest.mark.parametrize("seed", range(COUNT, 2 * COUNT))
def test_a_random_sweep_without_jit(seed):
    compare(SweepWriter(seed), seed, 1, False, lambda f, v: fg.grad(f), {})


def compare(writer, seed, order, lanes, transform, options):
    rng = np.random.default_rng(seed)
    plain, (v, w, *points) = writer.function(Plain), rng.uniform(-1, 1, (5, *writer.shape))
    points = points if lanes else points[:1]

    def slope(x):
        return plain(x + 1e-30j * w).imag / 1e-30

    def curvature(x, h=1e-6):
        """Of fourth order in `h`, since a long nest can be very steep."""
        near, far = (slope(x + k * h * v) - slope(x - k * h * v) for k in (1, 2))
        return (8 * near - far) / (12 * h)

    def found():
        x = _fenced(np.stack(points) if lanes else points[0], seed % 3 == 0)
        with using_options(**options):
            derivatives = transform(writer.function(fg), v)(x)
        return np.sum((derivatives * w).reshape(len(points), -1), axis=1)

    try:
        expected = [slope(x) if order == 1 else curvature(x) for x in points]
    except IndexError:
        with pytest.raises(IndexError):
            found()
    else:
        tolerance = 1e-10 if order == 1 else 1e-6
        np.testing.assert_allclose(found(), expected, tolerance, tolerance, err_msg=writer.source)
