"""Derivatives of elementwise rules at zeros and extreme sizes, against closed forms."""

import numpy as np
import pytest
from scipy import special

import funcgrad as fg

NESTINGS = [
    lambda f: fg.jit(fg.hessian(f)),
    lambda f: fg.jacrev(fg.jacrev(f)),
    lambda f: fg.jacfwd(fg.jacfwd(f)),
]


def length(v):
    return np.hypot(v[0], v[1])


@pytest.mark.parametrize("second", NESTINGS)
def test_hypot_holds_over_the_whole_range(second):
    hessian = second(length)
    for size in (1e-300, 1e-200, 1, 1e200, 1e300):
        expected = np.array([[16, -12], [-12, 9]]) / 125 / size
        np.testing.assert_allclose(hessian(np.array([3.0, 4.0]) * size), expected, rtol=1e-14)
    assert not hessian(np.zeros(2)).any()  # as for norm
    np.testing.assert_allclose(fg.grad(length)(np.array([3e-310, 4e-310])), [0.6, 0.8], rtol=1e-12)


@pytest.mark.parametrize("second", NESTINGS)
def test_power_in_both_operands_at_zeros(second):
    hessian = second(lambda v: v[0] ** v[1])
    for point, expected in [
        ((0, 2), [[2, 0], [0, 0]]),
        ((0, 3), [[0, 0], [0, 0]]),
        ((1, 0), [[0, 1], [1, 0]]),
        ((2, 0), [[0, 0.5], [0.5, np.log(2) ** 2]]),
        ((-2, 3), [[-12, np.nan], [np.nan, np.nan]]),
    ]:
        np.testing.assert_allclose(hessian(np.array(point, float)), expected, rtol=1e-14)


@pytest.mark.parametrize(
    "f",
    [
        np.sqrt,
        np.log,
        np.log2,
        np.log10,
        special.logit,
        special.exp1,
        special.k1,
        special.loggamma,
        lambda y: special.xlogy(2, y),
        lambda y: special.rel_entr(2, y),
    ],
)
def test_a_pole_where_the_domain_starts_has_one_sign_at_both_zeros(f):
    expected = np.sign(f(2e-9) - f(1e-9)) * np.inf
    for slope in (fg.vmap(fg.grad(f)), fg.jit(fg.vmap(fg.grad(f)))):
        np.testing.assert_array_equal(slope(np.array([0.0, -0.0])), [expected, expected])


@pytest.mark.parametrize("second", NESTINGS)
def test_the_root_of_a_negated_zero_falls_and_is_concave(second):
    def f(p):
        return np.sqrt(-np.log(p))

    assert fg.grad(f)(1.0) == -np.inf
    assert second(lambda x: np.sqrt(-x))(0.0) == -np.inf
