"""What a loop or a join seldom meets: empty lists, NaN, zeros, and numbers of the other type."""

import itertools
import math
import operator
from collections import deque

import numpy as np
import pytest
from numpy.testing import assert_allclose

import funcgrad as fg
from funcgrad.frontend.tracer.assumptions import AssumptionError
from funcgrad.frontend.tracer.state import state
from funcgrad.options import using_options

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

SOME, NONE = np.linspace(-0.9, 2, 7), np.linspace(-2, -0.3, 7)
ROLLED = {"most_unrolled": 0, "most_interpreted": 0, "most_plain": 0}


def outcome(f, *args):
    try:
        return f(*args)
    except (ArithmeticError, LookupError, ValueError) as error:
        return type(error)


def assert_same(found, expected, rtol=1e-14):
    if isinstance(expected, type) or isinstance(found, type):
        assert found is expected
    else:
        assert np.shape(found) == np.shape(expected)
        assert_allclose(found, np.asarray(expected, float), rtol=rtol)


def program_of(f, x, *, is_wary=False):
    with using_options(**ROLLED), state.having(is_for_jit=True, is_wary=is_wary):
        return fg.trace(f)(x)


def as_jit_would(f, x):
    """Interpreted, since compiling is most of the cost."""
    try:
        return program_of(f, x)(x)
    except AssumptionError:
        return program_of(f, x, is_wary=True)(x)


def check(f, *points, rtol=1e-14):
    for x in points:
        assert_same(outcome(as_jit_would, f, x), outcome(f, x), rtol)


# Lists


def rows(x):
    return [np.array([value, 1.0]) for value in x if value > 0]


@pytest.mark.parametrize(
    "use",
    [
        "np.array(r).ndim",
        "len(np.shape(2 * np.array(r)[1:]))",
        "np.array(r).shape[-1]",
        "np.array(r)[:, 0].sum()",
        "np.sum(np.array(r) - np.ones(2))",
        "np.sum(np.sum(r, axis=0) + 1)",
        "np.sum(np.array(r).T[1])",
        "np.concatenate([np.array(r), np.ones((1, 2))]).sum()",
        "np.stack(r).sum()",
        "np.vstack(r).sum()",
    ],
)
def test_the_array_of_an_empty_list_has_one_axis(use):
    f = eval(f"lambda r: {use}")
    check(lambda x: f(rows(x)), SOME, NONE)


def test_uses_that_suit_an_empty_array_assume_nothing():
    def f(x):
        points = np.array(rows(x))
        total = np.sum(points**2) + points.size + sum(row[0] for row in points)
        return total + points[:, 0].sum() if len(points) else total

    program = program_of(f, SOME)
    for x in SOME, NONE:
        assert_same(program(x), f(x))


def changed_in_the_loop(x):
    total, history = np.array(0.0), []
    for value in x:
        total += value
        history.append(total)
    return np.array(history)


def changed_after_the_loop(x):
    level = np.array(x[0])
    history = [0.0] + [level for _ in x]
    level += 1
    return np.array(history)


def changed_through_the_list(x):
    history = [np.array(value) for value in x]
    first = history[0]
    first += 1
    return np.array(history)


@pytest.mark.parametrize(
    "f", [changed_in_the_loop, changed_after_the_loop, changed_through_the_list]
)
def test_a_list_shows_changes_to_an_array_of_rank_zero(f):
    check(f, SOME)


def test_a_list_of_new_arrays_of_rank_zero_is_rolled():
    program = program_of(lambda x: np.array([np.where(v > 0, v, 0) for v in x]), np.ones(500))
    assert str(program).count(" = ") < 50


# Zeros and NaN


def test_min_and_max_give_the_first_of_two_zeros():
    def f(x):
        found = [max(x[0], x[1]), min(x[0], x[1]), max(0.0, x[0]), min(x[0], -0.0)]
        return np.signbit([*found, max(x), min(x), max(x[x < 1]), min(x[x < 1])])

    jitted = fg.jit(f)
    for x in itertools.product([0.0, -0.0], repeat=3):
        assert jitted(np.array(x)).tolist() == f(np.array(x)).tolist()
    assert fg.grad(lambda x: max(x))(np.array([0.0, -1.0, -0.0])).tolist() == [0.5, 0, 0.5]


@pytest.mark.parametrize(
    "use",
    [
        lambda m: math.copysign(1, m),
        lambda m: 1 / (2 * m),
        lambda m: m**-3,
        np.reciprocal,
        np.angle,
    ],
)
def test_so_does_a_running_extreme_whose_sign_shows(use):
    def f(x):
        most = x[0]
        for each in x:
            most = max(most, each)
        return use(most)

    rows = np.full((2, 2000), -1.0)
    rows[:, 5], rows[:, 900:] = [0.0, -0.0], [[-0.0], [0.0]]
    with np.errstate(divide="ignore"):
        expected = list(map(f, rows))
        assert list(map(fg.jit(f), rows)) == fg.vmap(f)(rows).tolist() == expected


def test_a_divisor_that_no_extreme_has_reached_may_be_zero():
    def f(x):
        low = high = size = 0.0
        for each in x:
            low, high = min(low, each), max(high, each)
            size = max(size, abs(each))
        return (high - low + size) * np.sum(np.where(x > 0, 1 / x, 0))

    rows = np.linspace(0, 1, 300)[None]
    with np.errstate(divide="ignore"):
        assert fg.vmap(f)(rows)[0] == pytest.approx(f(rows[0]))


@pytest.mark.parametrize(
    ("first", "use"),
    [
        (lambda x: 0, lambda v: np.arctan2(-v * 2.0, -1)),
        (lambda x: 0, lambda v: np.signbit(-np.array([v, 0]))[0]),
        (lambda x: 0, lambda v: np.float64(1) / (-v * 2.0)),
        (lambda x: 2, np.reciprocal),
        (lambda x: 1, lambda v: (np.zeros(1, np.uint8) - v)[0]),
        (lambda x: np.int8(100), np.square),
        (lambda x: x < 0, lambda v: v + v),
    ],
)
def test_a_number_that_may_be_a_float_keeps_its_own_arithmetic(first, use):
    def f(x):
        return float(use(first(x) if x < 0 else x))

    points = np.array([-1.0, 0.0, 3.0])[:: 2 if use is np.reciprocal else 1]
    with np.errstate(divide="ignore"):
        assert list(map(fg.jit(f), points)) == fg.vmap(f)(points).tolist() == list(map(f, points))


@pytest.mark.parametrize(
    "search",
    [
        lambda a: a in [1.0, math.nan],
        lambda a: (a, 1) in deque([(math.nan, 1)]),
        lambda a: [a] == [math.nan],
        lambda a: {"k": (a,)} != {"k": (math.nan,)},
        lambda a: (math.nan, 1.0).count(a),
        lambda a: operator.contains([math.nan], a),
    ],
)
def test_a_nan_that_may_be_the_one_in_a_container_is_refused(search):
    for f in search, lambda a: search([math.nan, 1.0][int(a == 1)]):
        program = fg.trace(f)(1.0)
        assert program(1.0) == search(1.0)
        with pytest.raises(fg.TracingError, match="one object"):
            program(math.nan)


def test_a_nan_whose_identity_is_known_is_found_or_not():
    def f(a):
        return [a in [a], float(a) in [a], a + 1 in [math.nan], [a].count(a)]

    assert fg.jit(f)(math.nan) == f(math.nan)


# Numbers of two types


def mean_of_the_positive(x):
    total = count = 0
    for value in x:
        if value > 0:
            total, count = total + value, count + 1
    return total / count


def weighted_mean(x):
    total = weights = 0.0
    for value in x:
        if value > 0:
            total, weights = total + value * x[0], weights + value * x[1]
    return total / weights


def test_a_call_that_breaks_an_assumption_gets_another_kernel(capsys):
    def noisy(x):
        print("traced")
        return weighted_mean(x)

    jitted, outer = fg.jit(noisy), fg.jit(lambda x: 2 * fg.jit(weighted_mean)(x))
    zeros = np.array([0.0, 0, 1, 2, 3, 4, 5])
    with using_options(**ROLLED):
        for x in [SOME, SOME, SOME, NONE, zeros]:
            assert_same(outcome(jitted, x), outcome(weighted_mean, x))
        capsys.readouterr()
        assert np.isnan(jitted(zeros)) and np.isnan(outer(zeros))
        assert not capsys.readouterr().out
        assert outcome(outer, NONE) is ZeroDivisionError


def test_a_call_that_has_changed_state_is_not_made_again():
    calls = [0]

    def f(x):
        calls[0] += 1
        return fg.fori_loop(0, 9, lambda k, t: t + 1 / max(0.0, x[k % 7]), 0.0)

    with pytest.raises(fg.TracingError, match="divides by zero"):
        fg.jit(f)(NONE)
    assert calls == [1]


def test_without_jit_the_types_are_kept_too():
    with using_options(**ROLLED):
        assert outcome(fg.grad(mean_of_the_positive), NONE) is ZeroDivisionError
    inverse = fg.vmap(lambda x: 1 / (x if x > -1 else 0))
    assert inverse(np.array([0.0, 2.0])).tolist() == [np.inf, 0.5]
    assert outcome(inverse, np.array([-2.0, 2.0])) is ZeroDivisionError


def test_types_that_would_make_too_many_paths_stay_mixed():
    def f(x):
        a, b, c = (max(float(x[0]), x[k]) for k in (1, 2, 3))
        return a**2 + b**2 + c**2

    with using_options(most_paths=2):
        assert_same(fg.vmap(f)(np.array([SOME, NONE[::-1]])), [f(SOME), f(NONE[::-1])])


def test_a_variable_that_keeps_its_types_takes_a_number_of_two():
    def f(x):
        peak, last = 1.0, 0
        for value in x:
            if value > 0:
                last = max(peak if value > 0.5 else 1.0, peak)
            peak = max(value, peak)
        return peak / last

    assert "scan(" in str(program_of(f, SOME, is_wary=True))
    check(f, SOME, NONE)


def counts_or_not(x):
    n = 3
    for value in x:
        n = n * 101 if value < 0 else n + value
    return n * 1001 % 7


def first_of_a_list(x):
    items = [0]
    for value in x:
        items.append(value)
    return x[0] + isinstance(items[0], int)


def fills_with_either(x):
    out = np.full(3, 1 if x[0] < -1 else x[0])
    out[1] = 2.5
    return out


@pytest.mark.parametrize(
    "f",
    [
        *(mean_of_the_positive, weighted_mean, counts_or_not, first_of_a_list, fills_with_either),
        lambda x: 1 / max(0.0, x[-1]),
        lambda x: sum(x[x > 0]) / len(x[x > 0]),
        lambda x: isinstance(min(0, x[-1]) + 1, int),
    ],
)
def test_a_number_that_is_still_pythons_acts_so(f):
    check(f, SOME, NONE)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("constant", [0, 3, 0.0, 0.1, -2.0, 1e300])
def test_operators_on_a_number_of_two_types(constant, dtype):
    uses = "1 / a; 1 % a; a**-1; a**2; a**40 % 7; (a + 1e-9) - a; a > 0.100000000001"
    widened = "a * np.float64(3); float(a); np.array([a, 1.0]); np.float64(a / 3)"
    for use in f"{uses}; {widened}".split("; "):
        f = eval(f"lambda x: (lambda a: {use})({constant} if x < 0 else x)")
        for x in map(dtype, (-1, 0)):
            expected, found = outcome(f, x), outcome(as_jit_would, f, x)
            if use in widened or isinstance(expected, type):
                assert_same(found, expected)
            else:  # the result of a function has one dtype
                assert_same(found, found.dtype.type(expected), 1e-6 if dtype is np.float32 else 0)


def floored_logs(x):
    return sum(math.log(max(value, 1e-12)) + math.log(1 - min(value, 0.999)) for value in x)


def clipped_levels(x):
    level, total = 0.5, np.float64(0)
    for value in x:
        level = level / 2 + value
        if level > 0.9:
            level = 0.9
        total += level
    return total


def first_of_narrow_items(x):
    items = [0.1]
    for value in x:
        items.append(value)
    return float(items[0]) + float(items[1])


@pytest.mark.parametrize("f", [floored_logs, clipped_levels, first_of_narrow_items])
def test_a_python_float_among_float32_keeps_its_digits_in_one_program(f):
    x = np.array([0.9, 1e-12, -1, 0.25, 2, 0.999, 0.1], np.float32)
    assert_same(program_of(f, x)(x), f(x))
    with using_options(**ROLLED):
        value, slope = fg.value_and_grad(f)(x)
    assert_same(value, f(x))
    assert_allclose(slope[3], fg.grad(f)(x.astype(float))[3], rtol=1e-6)


def test_a_python_float_that_outlasts_a_float32_loop_keeps_its_digits():
    def f(x):
        least = 1e300
        for value in x.astype(np.float32):
            if 0 < value < least:
                least = value
        return float(least)

    check(f, SOME, NONE)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_constant_that_cannot_fail_needs_no_check(dtype):
    def f(x):
        level = 0.5
        for value in x:
            if value > 0:
                level = value / (1 + level**2) + 1 / (2 + level)
        return np.float64(level)

    assert "AssumptionError" not in str(program_of(f, SOME.astype(dtype)))
    check(f, SOME.astype(dtype), rtol=1e-6)
