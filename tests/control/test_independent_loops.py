"""Loops whose steps are independent become array code; the others must stay loops."""

import numpy as np
import pytest
from control_cases import Python
from numpy.testing import assert_allclose

import funcgrad as fg
from funcgrad.options import using_options

N = 24
X = np.random.default_rng(0).normal(size=N)
TABLE = np.array([1.0, 2.0])
PLACES = np.random.default_rng(1).integers(-5, 5, N)


def assigned(y, key, value):
    y[key] = value
    return y


def added(y, key, value):
    y[key] += value
    return y


def same(value):
    return value


def stencil(x, loop, cond):
    u = np.outer(x, np.cos(x))

    def point(i, j, new):
        return assigned(new, (i, j), u[i + 1, j] + u[i - 1, j] * u[i, j - 1] - 4 * u[i, j])

    return loop(1, N - 1, lambda i, y: loop(1, N, lambda j, y: point(i, j, y), y), 0 * u)


def spread_stencil(x, loop, cond):
    def point(i, j, y):
        return added(added(y, (i + 1, j), x[i] * x[j]), (i, j - 1), x[j])

    return loop(0, N - 1, lambda i, y: loop(1, N, lambda j, y: point(i, j, y), y), np.outer(x, x))


def pairs(x, loop, cond):
    def pair(i, j, total):
        r2 = (x[i] - x[j]) ** 2
        return cond(r2 > 1, same, lambda total: total + np.sqrt(r2), total)

    return loop(0, N, lambda i, t: loop(i + 1, N, lambda j, t: pair(i, j, t), t), 0.0)


def lower_triangle(x, loop, cond):
    def row(i, a):
        return loop(0, i, lambda j, a: assigned(a, (i, j), x[i] * x[j]), a)

    return loop(0, N, row, np.outer(x, x + 1))


def convolution(x, loop, cond):
    def output(i, y):
        return assigned(y, i, loop(0, 4, lambda k, t: t + x[i + k] * x[3 - k], 0.0))

    return loop(0, N - 3, output, 0 * x)


def flat_matrix(x, loop, cond):
    def row(i, y):
        return loop(0, 6, lambda j, y: assigned(y, 6 * i + j, x[4 * j + i] ** 2), y)

    return loop(0, 4, row, 0 * x)


def recurrences(x, loop, cond):
    return loop(0, N, lambda i, y: assigned(y, i, loop(0, 5, lambda _, z: np.sin(z), x[i])), 0 * x)


INDEPENDENT = {
    "sum": lambda x, loop, cond: loop(0, N, lambda i, t: t + np.sin(x[i]) * i - x[-1 - i], x[0]),
    "maximum": lambda x, loop, cond: loop(2, N, lambda i, t: np.maximum(t, x[i]), x[0]),
    "in place": lambda x, loop, cond: loop(1, N, lambda i, y: assigned(y, i, y[i] * y[0]), x * 1),
    "red-black": lambda x, loop, cond: loop(
        1, N // 2, lambda i, y: assigned(y, 2 * i, y[2 * i - 1] * y[2 * i + 1]), x * 1
    ),
    "histogram": lambda x, loop, cond: loop(
        0, N, lambda i, y: added(y, PLACES[i], x[i]), x[:5] * 1
    ),
    "two histograms in one": lambda x, loop, cond: loop(
        0, N, lambda i, y: added(added(y, PLACES[i], x[i]), PLACES[i] // 2, x[i] ** 2), x[:5] * 1
    ),
    "last wins": lambda x, loop, cond: loop(0, N, lambda i, y: assigned(y, PLACES[i], x[i]), x[:5]),
    "periodic": lambda x, loop, cond: loop(0, N, lambda i, t: t + x[i - 1] * x[(i + 1) % N], 0.0),
    "last value": lambda x, loop, cond: loop(
        0, N, lambda i, t: cond(x[i] > 0, lambda _: x[i], same, t), 0.0
    ),
    "guarded index": lambda x, loop, cond: loop(
        0, N, lambda i, y: cond(i < N - 2, lambda y: assigned(y, i, x[i + 2]), same, y), x * 2
    ),
    "guarded root": lambda x, loop, cond: loop(
        0, N, lambda i, t: cond(x[i] > 0, lambda t: t + np.log(x[i]), lambda t: t - x[i], t), 0.0
    ),
    "windows": lambda x, loop, cond: loop(0, N, lambda i, t: t + np.max(x[i : i + 4]), 0.0),
    "blocks": lambda x, loop, cond: loop(0, 8, lambda i, t: t + x[3 * i : 3 * i + 3] ** 2, x[:3]),
    "prefixes": lambda x, loop, cond: loop(0, N, lambda i, y: assigned(y, i, x[:i] @ x[:i]), x * 1),
    **{f.__name__: f for f in (stencil, spread_stencil, pairs, lower_triangle, convolution)},
    "flat matrix": flat_matrix,
}

DEPENDENT = {
    "running sum": lambda x, loop, cond: loop(1, N, lambda i, y: added(y, i, y[i - 1]), x * 1),
    "reads ahead": lambda x, loop, cond: loop(
        0, N, lambda i, y: assigned(y, i, y[N - 1 - i] * 2), x * 1
    ),
    "reads a fixed element": lambda x, loop, cond: loop(
        0, N, lambda i, y: assigned(y, i, y[i] / y[3]), x * 1
    ),
    "wraps around": lambda x, loop, cond: loop(0, N, lambda i, y: added(y, i - 1, y[i]), x * 1),
    "reads its sum": lambda x, loop, cond: loop(0, N, lambda i, t: t + np.sin(t + x[i]), 0.0),
    "reads its histogram": lambda x, loop, cond: loop(
        0, N, lambda i, y: added(y, PLACES[i], np.sin(y[PLACES[i]])), x[:5] * 1
    ),
    "overlapping writes": lambda x, loop, cond: loop(
        0, N - 1, lambda i, y: assigned(assigned(y, i, x[i]), i + 1, 2 * x[i]), x * 1
    ),
    "sets and adds": lambda x, loop, cond: loop(
        0, N, lambda i, t: cond(x[i] > 1, lambda _: x[i], lambda t: t + x[i], t), 0.0
    ),
    "reads a changed copy": lambda x, loop, cond: loop(
        0, N - 1, lambda i, y: assigned(y, i, assigned(y.copy(), i + 1, 5.0)[i] * 2), x * 1
    ),
    "swaps": lambda x, loop, cond: loop(0, 5, lambda i, t: (t[1] + x[i], t[0]), (0.0, 1.0))[0],
    "recurrences": recurrences,
}


def traced(case):
    return lambda x: case(x, fg.fori_loop, fg.cond)


def plain(case):
    return lambda x: case(x.copy(), Python.fori_loop, Python.cond)


def require_agreement(case):
    f = traced(case)
    assert_allclose(fg.trace(f)(X)(X), plain(case)(X))
    step = 1e-6 * np.cos(np.arange(N))
    ends = [np.sum(np.sin(plain(case)(X + h))) for h in (step, -step)]
    slope = fg.grad(lambda x: np.sum(np.sin(f(x))))(X)
    assert_allclose(slope @ step, (ends[0] - ends[1]) / 2, rtol=1e-5)


@pytest.mark.parametrize("name", INDEPENDENT | DEPENDENT)
def test_loops_agree_with_python(name):
    case = (INDEPENDENT | DEPENDENT)[name]
    require_agreement(case)
    assert str(fg.trace(traced(case))(X)).count("scan(") == (name in DEPENDENT)


@pytest.mark.parametrize("name", INDEPENDENT | DEPENDENT)
def test_loops_whose_counts_only_the_run_knows_agree_with_python(name):
    case = (INDEPENDENT | DEPENDENT)[name]

    def f(x, zero):
        def loop(lower, upper, body, value):
            return fg.fori_loop(lower + zero[0], upper + zero[1], body, value)

        return np.sum(np.sin(case(x, loop, fg.cond)))

    expected = fg.value_and_grad(lambda x: np.sum(np.sin(traced(case)(x))))(X)
    found = fg.jit(fg.value_and_grad(f))(X, np.zeros(2, int))
    assert_allclose(np.hstack(found), np.hstack(expected), atol=1e-12)


@pytest.mark.parametrize(
    "index",
    [
        lambda i: i - 1,
        lambda i: -i,
        lambda i: (i + 1) % N,
        lambda i: (i - 7) % N,
        lambda i: (2 * i + 1) % N,
        lambda i: (N + 5 - 3 * i) % N,
    ],
)
def test_a_periodic_boundary_is_read_through_windows(index):
    def case(x, loop, cond):
        u = np.outer(x, np.cos(x))

        def row(i, new):
            def point(j, new):
                return assigned(new, (i, j), u[index(i), j] * u[i, index(j)] + u[index(j), i - 1])

            return loop(0, N - 7, point, new)

        return loop(0, N - 7, row, np.zeros((N, N)))

    require_agreement(case)
    assert "gather(" not in str(fg.trace(traced(case))(X))


@pytest.mark.parametrize("index", [lambda i: (i + 1) % 5, lambda i: i * 7 % N, lambda i: i % -N])
def test_other_remainders_are_no_periodic_boundary(index):
    require_agreement(lambda x, loop, _: loop(0, N, lambda i, t: t + x[index(i)] * x[i], 0.0))


@pytest.mark.parametrize("name", ["stencil", "pairs", "lower_triangle"])
def test_large_loops_run_in_chunks(name):
    def case(x, loop, cond):
        def step(i, total):
            return total + loop(0, N, lambda j, t: t + np.sin(i * x[j]), 0.0)

        return loop(3, 1000, step, 0.0) / 1000 * INDEPENDENT[name](x, loop, cond)

    with using_options(largest_independent_array=2000):
        require_agreement(case)
        assert "f64[997" not in str(fg.trace(traced(case))(X))


@pytest.mark.parametrize("count_is_known", [True, False])
def test_the_earliest_failure_is_the_one_raised(count_is_known):
    @fg.jit
    def f(x, when):
        def step(i, total):
            return total + x[i + N * (i == when[0])] * np.int64(2) ** -(1 * (i == when[1]))

        return fg.fori_loop(0, N if count_is_known else when[2], step, 0.0)

    assert "in range(" in str(f.lower(X, np.zeros(3, int)))
    assert_allclose(f(X, np.array([99, 99, N])), X.sum())
    for index_fails, value_fails in (3, 7), (7, 3), (5, 5), (99, N - 1):
        with pytest.raises(IndexError if index_fails <= value_fails else ValueError):
            f(X, np.array([index_fails, value_fails, N]))


def test_the_earliest_failure_in_a_triangle_is_the_one_raised():
    @fg.jit
    def f(x):
        total = 0.0
        for i in range(len(x)):
            for j in range(i + 1, len(x)):
                total += TABLE[int(x[j] - x[i])]
        return total

    x = np.linspace(0, 1, 200)
    assert "steps(200)" not in str(f.lower(x))
    assert f(x) == 200 * 199 / 2 + 1
    for early, late, error in (np.nan, 9, ValueError), (9, np.nan, IndexError):
        x[[50, 70]] = early, late
        with pytest.raises(error):
            f(x)


def test_a_counter_past_the_end_is_an_index_error():
    with pytest.raises(IndexError, match=r"test_independent_loops\.py"):
        fg.jit(lambda x: fg.fori_loop(0, N, lambda i, y: assigned(y, i + 1, x[i]), 0 * x))(X)


def test_a_gradient_of_a_ragged_loop_inside_an_independent_one():
    def step(i, x, out):
        def total(v):
            return fg.fori_loop(0, i, lambda j, s: s + np.sin(np.exp(v * j / 10)), 0.0)

        return assigned(out, i, fg.grad(total)(x[i]))

    found = fg.jit(lambda x: fg.fori_loop(0, 12, lambda i, y: step(i, x, y), np.zeros(12)))(X)
    rates = np.tri(12, k=-1) * np.arange(12) / 10
    grown = np.exp(X[:12, None] * rates)
    assert_allclose(found, np.sum(np.cos(grown) * grown * rates, axis=1), atol=1e-12)
