"""Second derivatives of elementwise rules at zeros and extreme sizes, against closed forms."""

import numpy as np
import pytest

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
