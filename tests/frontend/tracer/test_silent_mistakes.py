"""Code whose meaning tracing could change without a word. It is right, or it is refused."""

import collections
import copy
import itertools
import random
import types
from unittest import mock

import numpy as np
import pytest
import scipy.integrate
import scipy.linalg
import scipy.sparse
import scipy.stats
from numpy.testing import assert_allclose

import funcgrad as fg
from funcgrad.frontend.tracer.overrides import OVERRIDES, overrides
from funcgrad.testing import check_grads

X = np.array([0.3, -0.7, 1.2])
HERE = r"test_silent_mistakes\.py:\d+"


def filled(x):
    """A list that got hold of two arrays while they were still plain."""
    rows = [np.ones(3), np.ones(3)]
    rows[0][0] = x[0]
    rows[1] += x
    return rows


def unpacked_in_a_loop(x):
    return sum(a * b + c for a, b, c in filled(x))


def unpacked_with_a_star(x):
    (first, *rest), _ = filled(x)
    return first * rest[0]


def through_itertools(x):
    return sum(a * b for a, b in itertools.product(*filled(x)))


def through_a_deque(x):
    return np.mean(collections.deque([*filled(x), x**2], maxlen=3), axis=0)


def deep_copy_of_a_view(x):
    whole = np.zeros((2, 3))
    rows = [whole[0]]
    whole += x
    return copy.deepcopy(rows)[0] * x


def product_in_place(x):
    matrix = np.eye(3)
    row = matrix[1]
    matrix @= np.outer(x, x)
    return row


def after_the_holder_has_gone(x):
    coefficients = np.ones(3)
    value = np.poly1d(coefficients)(2.0)
    coefficients[0] = x[0]
    return value * coefficients


def by_type(x):
    return x * (type(x) is np.ndarray) * (type(x[0]) is np.float64) * (type(float(x[0])) is float)


def by_pattern(x):
    match x, x[0], x[1]:
        case np.ndarray(ndim=1), float(), np.ndarray():
            return -x
        case np.ndarray(ndim=1), float(), _:
            return 2 * x
    return x


def with_a_cache_that_copes(x):
    try:
        return {}.setdefault(x, x)
    except TypeError:
        return x**2


def with_seeded_draws(x):
    generator = np.random.Generator(np.random.PCG64(3))
    (child,) = generator.spawn(1)
    plain = random.Random(2).random() + scipy.stats.norm.rvs(random_state=1)
    traced = generator.uniform(x, 5) + child.lognormal(x[0], x[2])
    return plain * traced + np.random.RandomState(0).exponential(x[0], (2, 3))


@pytest.mark.parametrize(
    "f",
    [
        unpacked_in_a_loop,
        unpacked_with_a_star,
        through_itertools,
        through_a_deque,
        deep_copy_of_a_view,
        product_in_place,
        after_the_holder_has_gone,
        by_type,
        by_pattern,
        with_a_cache_that_copes,
        with_seeded_draws,
    ],
)
def test_same_as_the_plain_call(f):
    assert_allclose(fg.jit(f)(X), f(X))
    with fg.disable_jit():
        assert check_grads(f, (X,)).verdict == "right"


@pytest.mark.parametrize("hold", [np.poly1d, np.ma.array, memoryview, scipy.stats.norm])
def test_a_write_that_a_holder_would_miss_is_refused(hold):
    def f(x):
        array = np.ones(3)
        holder = hold(array)
        array[0] = x
        return x if holder is not None else -x

    with pytest.raises(fg.TracingError, match=f"{HERE}.* holds. Give that a copy"):
        fg.grad(f)(1.0)


def test_a_comparison_does_not_read_superseded_memory():
    with pytest.raises(fg.TracingError, match=HERE):
        fg.jit(lambda x: np.ones((2, 3)) > filled(x))(X)


@pytest.mark.parametrize("handled", [Exception, TypeError])
@pytest.mark.parametrize("transform", [fg.grad, fg.jit])
def test_a_broad_handler_does_not_hide_a_refusal(handled, transform):
    def f(x):
        try:
            return scipy.stats.skew(x)
        except handled:
            return 1e10

    with pytest.raises(fg.TracingError, match=rf"{HERE}.*scipy\.stats\.skew"):
        transform(f)(X)


def test_a_handler_may_name_the_refusal():
    def f(x):
        try:
            return scipy.stats.skew(x)
        except fg.TracingError:
            return x.sum()

    assert_allclose(fg.grad(f)(X), 1)


def test_seeding_the_global_generator_is_pure():
    def f(x):
        np.random.seed(4)
        return x * np.random.rand()

    state = np.random.get_state()
    try:
        assert fg.jit(f)(2.0) == f(2.0)
    finally:
        np.random.set_state(state)


BITS = np.random.PCG64(0)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: x * np.random.default_rng().random(),
        lambda x: x * np.random.default_rng(np.random.SeedSequence()).random(),
        lambda x: x * np.random.Generator(BITS).random(),
        lambda x: x * scipy.stats.norm.rvs(),
        lambda x: x * random.gauss(0, 1),
        lambda x: x * random.random(),
    ],
)
def test_draws_that_would_differ_do(f):
    jitted = fg.jit(f)
    with pytest.warns(RuntimeWarning, match="traced on every call"):
        assert jitted(1.0) != jitted(1.0)


def assert_follows(f, change):
    runs = []
    jitted = fg.jit(lambda x: runs.append(None) or f(x))
    before = jitted(X)
    jitted(X)
    assert len(runs) == 1
    change()
    assert not np.allclose(f(X), before)
    assert_allclose(jitted(X), f(X))


class Setting:
    __slots__ = ("value",)

    def __init__(self):
        self.value = 1.0

    def __len__(self):
        return int(self.value)

    def __bool__(self):
        return self.is_even

    def __array__(self, dtype=None, copy=None):
        return np.full(3, self.value)

    @property
    def is_even(self):
        return self.value % 2 == 0

    def rate(self, t):
        return self.value * t


@pytest.mark.parametrize(
    "read",
    [
        len,
        bool,
        np.asarray,
        lambda setting: copy.copy(setting).value,
        lambda setting: copy.deepcopy(types.SimpleNamespace(inner=setting)).inner.value,
        lambda setting: scipy.integrate.quad(setting.rate, 0, 1)[0],
    ],
)
def test_state_that_no_hook_sees_being_read(read):
    setting = Setting()
    assert_follows(lambda x: x * read(setting), lambda: setattr(setting, "value", 2.0))


RATE = 1.0


def rate(t):
    return RATE * t


@pytest.mark.parametrize(
    "read", [lambda t: scipy.integrate.quad(rate, 0, t)[0], np.vectorize(rate)]
)
def test_a_global_of_a_function_that_a_library_calls(read, monkeypatch):
    assert_follows(lambda x: x * read(1.0), lambda: monkeypatch.setitem(globals(), "RATE", 2.0))


@pytest.mark.parametrize("layout", ["csr", "coo", "dia", "lil"])
def test_a_sparse_matrix_that_changes(layout):
    matrix = scipy.sparse.eye_array(3, format=layout)
    assert_follows(lambda x: matrix @ x, lambda: matrix.setdiag(2.0))


def test_a_data_frame_that_changes():
    frame = pytest.importorskip("pandas").DataFrame({"a": [1.0, 2, 3], "n": [1, 2, 3]})

    def write_cell():
        frame.loc[0, "a"] = 7.0

    def replace_column():
        frame["a"] = frame["a"] * 2

    for change in (write_cell, replace_column):
        assert_follows(lambda x: x * frame["a"].to_numpy(), change)


def test_an_override_may_return_a_type():
    with mock.patch.dict(OVERRIDES):
        overrides(np.common_type)(lambda x: x.dtype.type)
        assert fg.grad(lambda x: np.common_type(x)(2) * x)(1.0) == 2


def scaled_columns(x):
    y = np.outer(x, x + 1)
    y[:, x > 0] *= np.array([[1.0], [2.0], [3.0]])
    y[..., x < 0] = np.sqrt(-x[x < 0])
    y[1, x > 0] += x[x > 0]
    return y


def reduced_columns(x):
    picked = np.outer(x, x + 1)[:, x > 0]
    return picked.mean(axis=1) * len(picked) + picked.sum(axis=0).max() + picked.size


def statistics_of_a_selection(x):
    picked = np.outer(x, x + 1)[x > 0]
    return picked.sum() / len(picked) + np.std(x[x > 0], ddof=1) + picked.var(axis=0)


@pytest.mark.parametrize("f", [scaled_columns, reduced_columns, statistics_of_a_selection])
def test_selections_on_any_axis(f):
    points = np.array([X, X[[1, 2, 0]], abs(X)])
    assert_allclose(fg.vmap(f)(points), [f(x) for x in points])
    assert "order 1, mode rev, compiled" in check_grads(f, (X,)).checked


def test_a_selection_that_numpy_transposes():
    def f(x):
        return (x * np.arange(18.0).reshape(2, 3, 3))[0, :, x > 0].sum(axis=0)

    assert_allclose(fg.jit(f)(X), f(X))


@pytest.mark.parametrize("widths", [(1, 1), (2, 0), (0, 1)])
def test_a_banded_solve_reads_the_bands_that_scipy_does(widths):
    bands = 3 + np.cos(np.arange(3.0 * (sum(widths) + 1)) ** 2).reshape(-1, 3)

    def f(bands, b):
        return scipy.linalg.solve_banded(widths, bands, b)

    assert_allclose(fg.jit(f)(bands, X), f(bands, X))
