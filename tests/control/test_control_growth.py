"""The work and the tape of a nested loop's derivative grow as the loop's own steps do."""

import math
import tracemalloc

import numpy as np
import pytest
from against_numpy import interpreted_work
from control_cases import Python

import funcgrad as fg
from funcgrad.compiler.loop_ir.expressions import Apply
from funcgrad.compiler.loop_ir.nodes import Assert, For, Nest, Swap, Switch, While, walk
from funcgrad.runtime import arena, heap

NESTS = []


def nest(function):
    """A function of the control flow, an array, and a `step` that each innermost step calls."""
    NESTS.append(function)
    return function


@nest
def triangular(flow, y, step):
    def outer(i, y):
        def inner(j, y):
            y[j] -= step(y[i] * y[j - 1]) / len(y)
            return y

        return flow.fori_loop(i + 1, len(y), inner, y)

    return flow.fori_loop(0, len(y), outer, y)


@nest
def ragged(flow, y, step):
    def outer(i, y):
        def inner(j, y):
            y[i] = 0.5 * y[i] + step(y[i - 1 - j])
            return y

        return flow.fori_loop(0, 1 + i % 3, inner, y)

    return flow.fori_loop(3, len(y), outer, y)


@nest
def reading_the_outer_carry(flow, y, step):
    def outer(i, y):
        y[i] = flow.fori_loop(0, i % 4, lambda j, total: step(total * y[i - j] + 1), y[i])
        return y

    return flow.fori_loop(0, len(y), outer, y)


@nest
def until_converged_in_a_branch(flow, y, step):
    def shrink(i, y):
        def body(y):
            y[i] *= 0.8 * step(1 + y[i - 1] ** 2)
            return y

        return flow.while_loop(lambda y: y[i] > 0.2, body, y)

    def outer(i, y):
        return flow.cond(y[i] > 0.4, flow.jit(shrink), lambda i, y: y, i, y)

    return flow.fori_loop(0, len(y), outer, y)


@nest
def buffers_that_swap_names(flow, y, step):
    def inner(i, state):
        old, new = state
        new[i] = step(old[i - 1] * new[i] + 1)
        return flow.cond(new[i] > 0.95, lambda a, b: (a, b), lambda a, b: (b, a), old, new)

    def outer(i, state):
        return flow.fori_loop(i, i + i % 3, inner, state)[::-1]

    return np.add(*flow.fori_loop(0, len(y) - 2, outer, (y, y * y)))


@nest
def a_long_loop_that_seldom_runs(flow, y, step):
    def sweep(y):
        return flow.fori_loop(0, len(y), lambda j, total: step(total + y[j]), 0.0)

    def outer(i, y):
        y[i] = step(y[i - 1]) * flow.cond(i == 3, sweep, lambda y: y[i], y)
        return y

    return flow.fori_loop(0, len(y), outer, y)


@nest
def passing_arrays_on(flow, y, step):
    def outer(i, state):
        z, total = state
        table, total = flow.cond(z[i] > 0.5, lambda x: (x, total * x[i]), lambda x: (x, 1.0), y)
        z[i] = step(flow.checkpoint(lambda v: v @ v)(z[:3]) * table[i] + total)
        return z, total

    return flow.fori_loop(0, len(y), outer, (y, 1.0))[0]


each_nest = pytest.mark.parametrize("f", NESTS, ids=lambda f: f.__name__)


def start(n):
    return 0.5 + 0.4 * np.cos(np.arange(n))  # none is on a threshold, where a call costs more


def loss(f):
    return lambda y: np.sum(f(fg, y, np.sin) ** 2)


def count_steps(f, n):
    steps = []
    f(Python, start(n), lambda x: steps.append(x) or np.sin(x))
    return len(steps)


def curvature(f):
    return fg.grad(lambda y: np.sum(fg.grad(loss(f))(y) ** 2))


def peak_bytes(function, y):
    function(y)
    arena._idle.clear()
    idle, heap.shared.idle_chunks = heap.shared.idle_chunks, 0
    heap.free_chunks(idle)
    tracemalloc.start()
    try:
        function(y)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def loops_in(program):
    return [node for node in walk(program.body) if isinstance(node, For | While)]


@each_nest
def test_the_work_of_a_gradient_is_a_fixed_multiple_of_the_function(f):
    ratios = [
        interpreted_work(fg.grad(loss(f)), start(n)) / interpreted_work(loss(f), start(n))
        for n in (20, 40)
    ]
    assert ratios[0] < 4 and ratios[1] < 1.1 * ratios[0]


@each_nest
def test_a_step_tapes_a_few_numbers(f):
    for n in (300, 600) if f is triangular else (4000, 8000):
        steps = count_steps(f, n)
        assert steps > n / 2
        assert peak_bytes(fg.jit(fg.grad(loss(f))), start(n)) < 256 * steps + 2**17


@each_nest
@pytest.mark.parametrize(
    "transform",
    [lambda f: fg.grad(loss(f)), curvature, lambda f: fg.vmap(fg.grad(loss(f)))],
    ids=["grad", "second order", "vmap"],
)
def test_no_step_passes_over_a_whole_array(f, transform, request):
    in_lanes = "vmap" in request.node.name
    if in_lanes and f is buffers_that_swap_names:
        pytest.skip("lanes that disagree cannot share a swap")
    program = fg.jit(transform(f)).lower(np.ones((2, 1000) if in_lanes else 1000))
    steps = loops_in(program)
    if f is a_long_loop_that_seldom_runs:  # whose branch may
        steps = [node for node in program.body if isinstance(node, For)]
        steps = [node for loop in steps for node in loop.body if not isinstance(node, Switch)]
    sizes = [math.prod(node.domain) for node in walk(steps) if type(node) is Nest]
    assert sizes and max(sizes) < 1000


def test_a_stencil_in_time_takes_turns_between_two_buffers():
    def diffuse(u):
        return fg.fori_loop(0, 9, lambda _, u: 0.5 * (np.roll(u, 1) + u[::-1]), u)

    expected = y = start(1000)
    for _ in range(9):
        expected = 0.5 * (np.roll(expected, 1) + expected[::-1])
    np.testing.assert_array_equal(fg.jit(diffuse)(y), expected)
    inside = list(walk(loops_in(fg.jit(diffuse).lower(y))))
    assert sum(isinstance(node, Swap) for node in inside) == 1


def test_an_index_that_is_known_to_be_in_range_is_not_wrapped_checked_or_clamped():
    for f in (triangular, ragged, reading_the_outer_carry):
        nodes = list(walk(fg.jit(fg.grad(loss(f))).lower(start(100)).body))
        loads = (load for node in nodes for load in node.loads)
        used = {x.op for load in loads for x in load.below if isinstance(x, Apply)}
        assert used.isdisjoint(["minimum", "maximum"])
        assert ("select" in used) == (f is reading_the_outer_carry)  # where i - j seems to wrap
        assert IndexError not in [node.failure.kind for node in nodes if isinstance(node, Assert)]


@pytest.mark.parametrize("shift", [-201, -101, 1, 2**62, -(2**63) + 100])
@pytest.mark.parametrize("is_traced", [False, True])
def test_an_index_that_leaves_the_range_at_one_end_is_an_index_error(shift, is_traced):
    def f(y, given):
        def outer(i, y):
            def inner(j, y):
                y[j + (given if is_traced else np.int64(shift))] *= y[i]
                return y

            return fg.fori_loop(0, i + 1, inner, y)

        return np.sum(fg.fori_loop(0, len(y), outer, y))

    with pytest.raises(IndexError):
        fg.jit(fg.grad(f))(start(100), np.int64(shift))


def test_tapes_are_freed_after_each_step_that_takes_a_gradient():
    def descend(y):
        return fg.fori_loop(0, 200, lambda _, y: y - 1e-3 * fg.grad(loss(ragged))(y), y)

    one = peak_bytes(fg.jit(fg.grad(loss(ragged))), start(4000))
    assert peak_bytes(fg.jit(descend), start(4000)) < 2 * one


@pytest.mark.parametrize("count", [5, 2**21 + 5, 2**23], ids=str)
def test_the_tape_of_a_while_loop_grows_as_needed(count):
    def power(x):
        body = lambda state: (state[0] + 1, state[1] * x)  # noqa: E731
        return fg.while_loop(lambda state: state[0] < count, body, (0, x))[1]

    x = 1 + 1 / count
    np.testing.assert_allclose(fg.jit(fg.grad(power))(x), (count + 1) * x**count, rtol=1e-8)


def test_a_tape_that_outgrows_memory_names_checkpoint(monkeypatch):
    def drift(x, stop):
        return fg.while_loop(lambda y: y != stop, lambda y: np.sin(y) * x, x)

    slope = fg.jit(fg.grad(drift))
    monkeypatch.setattr(heap.shared, "most_bytes", 2**26)
    for endless in (slope, fg.grad(fg.jit(drift))):
        with pytest.raises(MemoryError, match="checkpoint"):
            endless(1.5, -1.0)
    assert slope(1.5, 1.5) == 1
    with pytest.raises(MemoryError, match="checkpoint"):
        fg.jit(fg.grad(lambda x: fg.fori_loop(0, 10**8, lambda _, y: np.sin(y) * x, x)))(1.5)


def test_adding_to_an_element_leaves_its_cotangent_alone():
    def f(x, places):
        def body(k, bins):
            bins[places[k]] += np.sin(x[k] * bins[0] + 1)
            return bins

        return np.sum(fg.fori_loop(0, len(x), body, np.zeros(200)) ** 2)

    x, places = start(50), np.arange(50) ** 2 % 7
    with fg.disable_jit():
        expected = fg.grad(f)(x, places)
    np.testing.assert_allclose(fg.jit(fg.grad(f))(x, places), expected, rtol=1e-12)
    backward = loops_in(fg.jit(fg.grad(f)).lower(x, places))[-1]
    stores = [store for node in backward.body if isinstance(node, Nest) for store in node.stores]
    assert sum(place.buffer.size == 200 for place, _ in stores) == 1  # that of bins[0]
