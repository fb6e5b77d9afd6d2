"""A derivative at the point that a function has cached is that of the computation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import funcgrad as fg

pytestmark = pytest.mark.filterwarnings("ignore:.*is traced on every call")
X = np.array([0.0, 0.5, 0.0])


class Model:
    def __init__(self, is_same):
        self.is_same, self.x, self.losses = is_same, None, []

    def loss(self, x):
        if self.x is None or not self.is_same(x, self.x):
            self.x, self.u = x.copy(), np.cumsum(x)
        self.losses.append(np.sum((self.u - 1) ** 2))
        return self.losses[-1]


@pytest.mark.parametrize("transform", [fg.grad, lambda f: fg.jit(fg.grad(f))])
@pytest.mark.parametrize(
    "is_same",
    [
        np.array_equal,
        np.allclose,
        lambda a, b: tuple(a) == tuple(b),
        lambda a, b: not np.any(a - b),
        lambda a, b: not np.count_nonzero(a != b),
        lambda a, b: np.max(np.abs(a - b)) < 1e-12,
        lambda a, b: np.linalg.norm(b - a) <= 1e-6,
    ],
)
def test_a_hit_has_the_slope_of_a_miss(transform, is_same):
    model = Model(is_same)
    loss, slope = model.loss(X), transform(model.loss)
    assert_allclose([slope(X), slope(X)], [[-4, -2, -1]] * 2)
    assert model.losses == [loss] * 3
    assert type(model.x) is np.ndarray and model.x.tolist() == X.tolist()


def test_a_tolerance_that_guards_a_formula_keeps_its_branch():
    def f(x):
        return 1 + (x - 1) / 2 if abs(x - 1) < 1e-9 else np.expm1(x - 1) / (x - 1)

    assert fg.grad(f)(1.0) == 0.5


@pytest.mark.parametrize("is_set", [np.any, np.count_nonzero])
def test_a_term_that_is_skipped_at_zero_has_its_slope(is_set):
    assert fg.grad(lambda c: 3 * c if is_set(c) else 0.0)(0.0) == 3
