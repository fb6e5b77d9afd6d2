"""Loops that are too long to unroll, with default options: compiled, batched, shown and failing."""

import io
import math
import pprint

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose

import funcgrad as fg
from funcgrad.frontend.rewriter.flow.rolling import Roll, size_of
from funcgrad.frontend.tracer.state import state
from funcgrad.options import using_options

DATA = np.random.default_rng(0).normal(size=2000)
P, V = np.array([0.3, 0.8]), np.array([0.6, -0.7])


@numba.njit
def damped(x, rate):
    return rate * x if x > 0 else x / 2


def filtered(p, steps):
    x, total, k = 0, 0.0, 0
    while k < steps:
        for j in range(k % 3):
            x = damped(x, p[0]) + np.sin(p[1] * DATA[k - j])
        total += x * x
        if total > 900 * p[0]:
            break
        k += 1
    return total


def difference(f, p, h=1e-6):
    return (f(p + h * V) - f(p - h * V)) / (2 * h)


def test_second_derivatives_in_a_batch_with_its_own_counts():
    points, counts = np.array([P, 0.9 * P, P]), np.array([0, 300, 2000])
    slope = fg.jit(fg.grad(filtered))
    hessians = fg.jit(fg.vmap(fg.hessian(filtered)))(points, counts)
    for p, n, hessian in zip(points, counts.tolist(), hessians, strict=True):
        assert_allclose(slope(p, n) @ V, difference(lambda p, n=n: filtered(p, n), p), rtol=1e-7)
        assert_allclose(hessian @ V, difference(lambda p, n=n: slope(p, n), p), rtol=1e-7)


def test_a_new_count_traces_nothing(capsys):
    def orbit(x, steps):
        print("traced")
        for i in range(steps):
            for _ in range(i, steps):
                x = np.cos(x)
        return x

    jitted = fg.jit(orbit)
    found = [jitted(0.5, steps) for steps in range(6)]
    assert capsys.readouterr().out == "traced\n"
    assert_allclose(found, [orbit(0.5, steps) for steps in range(6)], rtol=1e-14)


@pytest.mark.parametrize("transform", [fg.jit, lambda f: f])
def test_a_list_gets_more_room(transform):
    def mean_height(p):
        heights = [0.0]
        while heights[-1] < 1:
            heights.append(heights[-1] + 1e-3 * p[0] * (1 + p[1] * np.sin(heights[-1])))
        return np.mean(np.array(heights))

    value, slope = transform(fg.value_and_grad(mean_height))(P)
    assert_allclose([value, slope @ V], [mean_height(P), difference(mean_height, P, 1e-7)], 1e-6)


def spikes(p):
    voltage, last, times = 0.0, None, []
    for k, noise in enumerate(DATA):
        if last is not None and k - last < 3:
            continue
        new = voltage + 0.1 * (p[1] + p[0] * noise - voltage)
        if new > 0.5:
            times.append(k + (0.5 - voltage) / (new - voltage))
            last, new = k, 0.0
        voltage = new
    return np.std(np.diff(times))


def legs(p):
    direction, marks = "up", [1.0, 2.0]
    for x in DATA:
        marks += [p[0] * x, p[1]]  # which outgrows the first guess
        if direction == "up" and x < p[0]:
            direction = "down"
        elif x > p[1]:
            direction = "up"
            marks.pop()
    return np.array(marks) @ np.arange(len(marks)) / len(marks)


@pytest.mark.parametrize("transform", [fg.jit, lambda f: f])
@pytest.mark.parametrize("function", [spikes, legs])
def test_a_list_grows_while_another_variable_changes_its_form(function, transform):
    assert len(str(fg.trace(function)(P)).splitlines()) < 500
    value, slope = transform(fg.value_and_grad(function))(P)
    assert_allclose([value, slope @ V], [function(P), difference(function, P, 1e-7)], 1e-6)


def test_without_jit_a_rolled_loop_holds_no_unrolled_one(monkeypatch):
    def layers(p):
        total = 0.0
        for wavelength in np.linspace(1, 2, 20):
            field = p[0]
            for _ in range(200):
                field = np.sin(field * p[1] + wavelength)
            total += field
        return total

    sizes, bind = [], Roll.bind

    def measured(self, **options):
        sizes.append(size_of(self.trial.outcome.region.trace.equations, 1).equations)
        return bind(self, **options)

    monkeypatch.setattr(Roll, "bind", measured)
    assert_allclose(fg.grad(layers)(P) @ V, difference(layers, P), 1e-7)
    assert max(sizes) < 50


def past_the_end(p, total, i):
    return total / 2 + DATA[i + 1] * p[0]


def by_zero(p, total, i):
    return total + p[0] * (1 / (500 - i))


def out_of_domain(p, total, i):
    return total + math.sqrt(100 * p[0] - i)


@pytest.mark.parametrize("step", [past_the_end, by_zero, out_of_domain])
def test_an_error_keeps_its_type_and_line(step):
    def f(p):
        total = 0.0
        for i in range(len(DATA)):
            total = step(p, total, i)
        return total

    with pytest.raises((IndexError, ValueError, ZeroDivisionError)) as plain:
        f(P)
    with pytest.raises(plain.type, match=f"{__file__}:{step.__code__.co_firstlineno + 1}"):
        fg.jit(fg.grad(f))(P)


def test_a_raise_shows_the_values_of_its_step():
    def f(p):
        total = 0.0
        for i in range(1000):
            total += p[0]
            if total > 100:
                raise LookupError(f"{total:.1f} at {i}")
        return total

    with pytest.raises(LookupError, match=r"100\.2 at 333"):
        fg.jit(fg.grad(f))(P)


@using_options(many_operations=500)
def test_the_warning_names_the_loop_and_the_cause():
    def f(p):
        x = 0.0
        for i in range(1000):
            x = x * p[0] + len(str(i))
        return x

    line = f.__code__.co_firstlineno
    with pytest.warns(RuntimeWarning, match=f":{line + 3}: this needs the text") as caught:
        assert_allclose(fg.value_and_grad(f)(P)[0], f(P), rtol=1e-14)
    assert [each.lineno for each in caught] == [line + 2]


@pytest.mark.parametrize("width", [3, 7])
def test_a_window_is_unrolled(width):
    def convolved(x, w):
        n = len(x) - width + 1
        return sum(x[i : i + n, j : j + n] @ w[i, j] for i in range(width) for j in range(width))

    with state.having(is_for_jit=True):
        text = str(fg.trace(convolved)(np.ones((40, 40, 2)), np.ones((width, width, 2, 2))))
    assert "scan(" not in text and "while(" not in text


def test_lower_shows_a_loop_and_explain_folds_it():
    def population(rate, size):
        for _ in range(200):
            size = rate * size * (1 - size)
        return size

    graph = fg.explain(population)(2.9, 0.1)
    assert len(graph.nodes) == 3 and [loop.steps for loop in graph.loops] == [200]
    assert "steps(200)" in str(fg.jit(population).lower(2.9, 0.1))


PAIRS = [[k % 3, 1] for k in range(400)]


def reads_lists_in_a_list(p):
    total = 0.0
    for i in range(len(PAIRS)):
        total += p[0] * (PAIRS[i] == [0, 1]) + p[1] * isinstance(PAIRS[i], list)
        total += p[1] * (type(PAIRS[i]) is list) + p[0] * PAIRS[i][i % 2]
    return total


def formats(p):
    total = 0.0
    for _ in range(400):
        total = total / 2 + p[0] * (pprint.pformat(3) == "3")
    return total


def writes_text(p):
    first, second, total = io.StringIO(), io.StringIO(), 0.0
    for _ in range(400):
        first.write("a")
        total = total / 2 + p[0]
    for _ in range(400):
        print(file=second)
        total = total / 2 + p[1]
    return total + len(first.getvalue()) + len(second.getvalue())


def reads_the_rest_of_a_generator(p):
    large = (x * p[0] > 0.1 for x in DATA[:9])
    return p[1] * any(large) + sum(1.0 for _ in large)


@pytest.mark.filterwarnings("ignore:.*unroll:RuntimeWarning")
@pytest.mark.parametrize(
    "f", [reads_lists_in_a_list, formats, writes_text, reads_the_rest_of_a_generator]
)
def test_rolling_keeps_what_python_objects_do(f):
    with using_options(most_plain=0, most_unrolled=16, many_operations=100):
        value, slope = fg.jit(fg.value_and_grad(f))(P)
    assert_allclose([value, slope @ V], [f(P), difference(f, P)], rtol=1e-6)


def test_a_loop_that_reads_lists_in_a_list_is_rolled():
    with state.having(is_for_jit=True):
        assert len(str(fg.trace(reads_lists_in_a_list)(P)).splitlines()) < 200
