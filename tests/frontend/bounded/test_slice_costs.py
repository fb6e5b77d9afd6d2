"""A loop over the segments of an array costs as much as the array, not that for each segment."""

import math

import numpy as np
import pytest
from against_numpy import interpreted_work
from numpy.testing import assert_allclose

import funcgrad as fg
from funcgrad.compiler.loop_ir.nodes import For, Nest, walk
from funcgrad.compiler.loop_ir.stream import Stream


def reduced(x, y, columns, part):
    y[0] += np.max(x[part]) * np.std(x[part]) + x[part] @ np.sin(x[columns[part]])


def normalised(x, y, columns, part):
    weights = np.exp(y[part])
    weights /= weights.sum()
    y[part] = weights


def scaled(x, y, columns, part):
    y[part] *= np.cos(y[part]) * x[part]


def reversed_in_place(x, y, columns, part):
    y[part] = np.sin(y[part][::-1])


def scattered(x, y, columns, part):
    y[columns[part]] += x[part] ** 2


def kept_across_a_write(x, y, columns, part):
    before = np.sin(y[part])
    y[part] = x[part]
    y[0] += before @ before


def running(x, y, columns, part):
    y[part] = np.cumsum(x[part])


STEPS = [reduced, normalised, scaled, reversed_in_place, scattered, kept_across_a_write, running]


def arguments(size):
    rng = np.random.default_rng(0)
    starts = np.cumsum([0, *[3, 7] * (size // 10)])
    return rng.normal(size=size), starts, rng.integers(0, size, size)


def over_segments(step, loop=fg.fori_loop):
    def f(x, starts, columns):
        def body(k, y):
            step(x, y, columns, slice(starts[k], starts[k + 1]))
            return y

        return np.sum(np.sin(loop(0, len(starts) - 1, body, x * 1)))

    return f


def python_loop(lower, upper, body, value):
    for k in range(lower, upper):
        value = body(k, value)
    return value


@pytest.mark.parametrize("step", STEPS)
def test_no_step_of_the_gradient_passes_over_the_whole_array(step):
    (x, *rest), gradient = arguments(1000), fg.jit(fg.value_and_grad(over_segments(step)))
    loops = [node for node in gradient.lower(x, *rest).body if isinstance(node, For)]
    nests = [node for node in walk(loops) if isinstance(node, Nest)]
    assert any(isinstance(nest, Stream) for nest in nests)
    assert max(math.prod(nest.domain) for nest in nests if not isinstance(nest, Stream)) == 1

    plain, change = over_segments(step, python_loop), 1e-6 * np.cos(x)
    value, slope = gradient(x, *rest)
    assert_allclose(value, plain(x, *rest))
    assert_allclose(2 * slope @ change, plain(x + change, *rest) - plain(x - change, *rest), 1e-6)


@pytest.mark.parametrize("step", [reduced, scaled])
def test_twice_the_array_is_twice_the_work(step):
    def elements_computed(size):
        return interpreted_work(fg.grad(over_segments(step)), *arguments(size))

    assert elements_computed(80) < 2.1 * elements_computed(40)
