"""Python's `if` and its kin on values that only the run will know."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import funcgrad as fg

HERE = r"test_branches\.py:\d+"
POINTS = np.array([-3.0, -0.5, 0.25, 0.75, 4.0])


def huber(x):
    if abs(x) < 1:
        return x * x / 2
    return abs(x) - 0.5


def connectives(x):
    if x > 0 and not x > 1:
        return np.sqrt(x) if 0.1 < x < 0.5 else np.log(x)
    return (x < -1 or x > 2) * x**3


def fills_an_array(x):
    out = np.zeros(2)
    if x > 0:
        out[0] = np.log(x)
    out[1] = x if x < 0.5 else 1
    return out @ np.array([2.0, 3.0])


def catches(x):
    try:
        if x < 0:
            raise KeyError
        return np.sqrt(x)
    except KeyError:
        return 0


def newton(x):
    root = target = x * x + 1
    for _ in range(12):
        if abs(root * root - target) < 1e-13:
            break
        assert root > 0
        root = (root + target / root) / 2
    return root


def slope(f, x):
    return (f(x + 1e-6) - f(x - 1e-6)) / 2e-6


@pytest.mark.parametrize("f", [huber, connectives, fills_an_array, catches, newton])
def test_branches_agree_with_python(f):
    values, slopes = [f(x) for x in POINTS], [slope(f, x) for x in POINTS]
    compiled = fg.jit(fg.value_and_grad(f))
    assert_allclose([compiled(x) for x in POINTS], np.transpose([values, slopes]), atol=1e-7)
    assert_allclose(fg.vmap(f)(POINTS), values)
    assert_allclose(fg.vmap(fg.grad(f))(POINTS), slopes, atol=1e-7)
    assert_allclose(fg.grad(lambda x: fg.vmap(f)(x).sum())(POINTS), slopes, atol=1e-7)
    total = fg.grad(lambda xs: fg.scan(lambda c, x: (c + f(x), None), 0.0, xs)[0])
    assert_allclose(total(POINTS), slopes, atol=1e-7)


def test_loop_bodies_branch():
    def collatz(state):
        n, steps = state
        return (3 * n + 1 if n % 2 else n // 2), steps + 1

    assert fg.while_loop(lambda s: s[0] != 1 and s[1] < 500, collatz, (27, 0))[1] == 111
    assert fg.fori_loop(0, 6, lambda i, total: total + i if i > 2 else total, 0) == 12


def test_a_branch_reads_what_an_outer_trace_computed():
    def f(x, y):
        doubled = 2 * y
        return fg.grad(lambda z: z * doubled if y > 0 else z * z * y)(x)

    assert_allclose(fg.vmap(f)(np.array([3.0, 3.0]), np.array([1.0, -1.0])), [2, -6])


class OutOfRangeError(Exception):
    def __init__(self, name, *, limit):
        super().__init__(f"{name} is too large", limit)
        self.limit = limit


def guarded(x):
    if x > 10:
        raise OutOfRangeError("x", limit=10)
    assert x != 7, "seven"
    return np.sin(x)


def scanned(f):
    return lambda x: fg.scan(lambda c, x: (c + f(x), None), 0.0, np.array([1.0, x]))[0]


def mapped(f):
    return lambda x: fg.vmap(f)(np.array([1.0, x])).sum()


@pytest.mark.parametrize(
    "transform",
    [fg.jit, mapped, scanned, lambda f: fg.jit(fg.grad(f)), lambda f: fg.jit(fg.grad(mapped(f)))],
)
def test_the_users_exception_is_raised_by_the_run(transform):
    f = transform(guarded)
    for _ in range(3):
        assert np.isfinite(f(1.0))
        with pytest.raises(OutOfRangeError, match=HERE) as caught:
            f(11.0)
        assert (caught.value.args, caught.value.limit) == (("x is too large", 10), 10)
        assert len(caught.value.__notes__) == 1
    with pytest.raises(AssertionError, match="seven"):
        f(7.0)


@pytest.mark.parametrize("transform", [fg.jit, mapped, lambda f: fg.jit(fg.grad(mapped(f)))])
def test_an_exception_holds_the_values_of_the_run(transform):
    def f(x):
        if x < 0:
            raise ValueError(f"{x:.2f} is negative, and so is {2 * x}", {"x": x})
        return np.sqrt(x)

    compiled = transform(f)
    assert np.isfinite(compiled(4.0))
    with pytest.raises(ValueError) as caught:
        compiled(-1.5)
    assert caught.value.args == ("-1.50 is negative, and so is -3.0", {"x": -1.5})


def test_percent_formatting_in_a_message():
    def f(x):
        if x > 1:
            raise ValueError("%s is %5.1f%%" % ("share", 100 * x))  # noqa: UP031
        return x

    with pytest.raises(ValueError, match=r"share is 250\.0%"):
        fg.jit(f)(2.5)


def test_a_choice_of_exceptions():
    @fg.jit
    def f(x):
        if x < 0:
            raise KeyError("far") if x < -1 else FileNotFoundError(2, "near", "name")
        return x

    assert f(1.0) == 1
    with pytest.raises(KeyError, match="far"):
        f(-2.0)
    with pytest.raises(FileNotFoundError, match="near: 'name'"):
        f(-0.5)


@pytest.mark.parametrize("transform", [lambda f: f, fg.jit])
def test_untaken_lanes_raise_nothing(transform):
    def root(x):
        if x < 0:
            raise ArithmeticError
        return np.sqrt(x)

    def called(x):
        return fg.pure_callback(root, x, x)

    for inner in root, fg.jit(root), called:
        for f in (
            lambda x, inner=inner: inner(x) if x > 0 else -x,
            lambda x, inner=inner: fg.cond(x > 0, inner, np.negative, x),
        ):
            batched = transform(fg.vmap(f))
            assert_array_equal(batched(np.array([-1.0, 4.0, -9.0])), [1, 2, 9])
            assert_array_equal(batched(np.array([-1.0, -4.0, -9.0])), [1, 4, 9])


def test_a_slip_on_every_path_is_raised_at_once():
    def f(x):
        if x < 0:
            raise ValueError
        return x.misspelt

    with pytest.raises(AttributeError, match="misspelt"):
        fg.trace(f)(1.0)


@pytest.mark.parametrize("transform", [fg.jit, lambda f: fg.jit(fg.grad(fg.jit(f)))])
def test_values_choose_among_paths_that_all_raise(transform):
    def f(x):
        if x < 0:
            raise ValueError("negative")
        raise NotImplementedError

    with pytest.raises(ValueError, match="negative"):
        transform(f)(-1.0)
    with pytest.raises(NotImplementedError):
        transform(f)(1.0)


def test_a_guard_is_one_check():
    def f(x):
        for k in range(100):
            if x == k:
                raise ValueError(k)
        return np.sin(x)

    program = fg.trace(f)(0.5)
    assert [str(program).count(name) for name in ("check(", "sin(", "cond(")] == [100, 1, 0]
    assert program(0.5) == np.sin(0.5)
    with pytest.raises(ValueError) as caught:
        program(63.0)
    assert caught.value.args == (63,)


def test_branches_in_a_row_are_traced_once():
    runs = []

    def f(x):
        runs.append(None)
        y = np.exp(x)
        for name in {str(k): None for k in range(40)}:
            y = y + 1 if np.sum(x) > int(name) else y / 2
        return y

    program = fg.trace(f)(np.ones(3))
    assert (len(runs), str(program).count("exp("), str(program).count("cond(")) == (1, 1, 40)
    assert_allclose(program(np.full(3, 7.5)), f(np.full(3, 7.5)))


def test_paths_share_their_start_and_ask_a_question_once():
    runs = []

    def f(x):
        runs.append(None)
        y = np.exp(x)
        for _ in range(3):
            y = y + sorted([x[0], x[1]])[0]
        return y

    program = fg.trace(f)(np.ones(3))
    assert (len(runs), str(program).count("exp("), str(program).count("cond(")) == (2, 1, 1)
    assert_allclose(program(POINTS[2::-1]), f(POINTS[2::-1]))


def test_integers_are_specialised_on_only_where_that_decides():
    runs = []

    @fg.jit
    def f(x, flag, i):
        runs.append(None)
        return x if flag else x[0] if x[i] > 0 else x[1]

    assert f(POINTS, True, 0).shape == (5,)
    assert [f(POINTS, False, i) for i in range(5)] == [-0.5, -0.5, -3, -3, -3]
    assert len(runs) == 2


@pytest.mark.parametrize(
    ("other", "dtype"), [(0, np.float32), (0.5, np.float32), (np.float64(0.1), np.float64)]
)
def test_results_are_promoted(other, dtype):
    result = fg.vmap(lambda x: x if x > 0 else other)(np.array([2, -2], np.float32))
    assert_array_equal(result, np.array([2, other], dtype), strict=True)


@pytest.mark.parametrize(
    ("other", "shown"), [(None, "None"), (0.0, r"f64\[\]"), ((1, "a"), r"\(i64\[\], 'a'\)")]
)
def test_results_that_differ_are_both_shown(other, shown):
    with pytest.raises(fg.TracingError, match=rf"{HERE}.*f64\[5\] if .* True, and {shown} if not"):
        fg.jit(lambda x: x if x[0] > 0 else other)(POINTS)


def count_positive(x):
    count = 0
    for each in x:
        if each > 0:
            count += 1
    return count


def test_a_count_has_no_limit_on_its_conditions():
    program = fg.trace(count_positive)(np.ones(40))
    for x in np.random.default_rng(0).normal(size=(5, 40)):
        assert program(x) == np.sum(x > 0)


def test_a_long_row_of_exits_does_not_nest():
    def f(x):
        for k in range(150):
            if x < k:
                return k * x
        return x

    assert_array_equal(fg.vmap(fg.grad(f))(np.array([-1, 77.5, 148.5, 500])), [0, 78, 149, 1])


def halve(x):
    while x[0] > 1:
        x = x / 2
    return x


def halve_until(x):
    while True:
        if x[0] < 1:
            return x
        x = x / 2


def halve_by_recursion(x):
    return halve_by_recursion(x / 2) if x[0] > 1 else x


@pytest.mark.parametrize("f", [halve, halve_until])
def test_a_while_needs_no_bound(f):
    assert_array_equal(fg.jit(f)(np.array([100.0, 64.0])), [100 / 128, 0.5])


def smallest(x):
    return sorted(x)[0]


@pytest.mark.parametrize(("f", "line"), [(smallest, 1), (halve_by_recursion, 1)])
def test_too_many_paths_are_found_in_a_few_runs(f, line):
    runs = []
    where = f"branches.py:{f.__code__.co_firstlineno + line}: "
    with pytest.raises(fg.TracingError, match=rf"(?s){where}.*np\.where.*cond.*while_loop"):
        fg.jit(lambda x: runs.append(None) or f(x))(np.ones(100))
    assert len(runs) < 5


def test_runs_that_start_differently_are_refused():
    numbers = iter([1.0, 2.0])
    with pytest.raises(fg.TracingError, match=f"{HERE}.*second time"):
        fg.trace(lambda x: sorted([x, next(numbers)])[0])(1.0)


def sees_its_frame(x):
    if x > 0:
        return locals()["x"] ** 2
    return -x if not x < -1 and x else 3 * x


def delegates(x):
    def terms():
        yield from [x]
        if x > 0:
            yield x * x

    return sum(terms())


@pytest.mark.parametrize("f", [sees_its_frame, delegates])
def test_a_function_that_cannot_be_paused_still_branches(f):
    expected = [(f(x), slope(f, x)) for x in POINTS]
    for transformed in (fg.value_and_grad(f), fg.jit(fg.value_and_grad(f))):
        assert_allclose([transformed(x) for x in POINTS], expected, atol=1e-7)
    assert_allclose(np.transpose(fg.vmap(fg.value_and_grad(f))(POINTS)), expected, atol=1e-7)


@pytest.mark.parametrize("items", ["abc", b"abc", {"a": 1, "b": 2}, range(2**62, 2**62 + 3)])
def test_a_frame_pauses_inside_a_loop_over_anything(items):
    def f(x):
        for item in items:
            x = x * len(str(item)) + 1 if x > 0 else x * x
        return x

    assert_allclose(fg.vmap(f)(POINTS), [f(x) for x in POINTS])
