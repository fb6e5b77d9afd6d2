"""Sorting and selection at the sizes where NumPy's vector code takes over."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import funcgrad as fg

RNG = np.random.default_rng(0)
ODD = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 5e-324, 1.0, np.nextafter(1, 2), -1e300]
AWKWARD = {
    "special values": RNG.choice(ODD, 3000),
    "last bits": RNG.permutation([*(1 + np.arange(3000) * 2.0**-52), -1e300]),
    "rows": RNG.choice(ODD, (4, 30, 40)).transpose(1, 0, 2),
    "float32": RNG.choice(ODD[:-1], 3000).astype(np.float32),
    "int64": RNG.choice([-(2**63), 2**63 - 1, 2**63 - 2, -1, 0, 1], 3000),
    "uint64": RNG.choice(np.array([2**64 - 1, 2**64 - 2, 0, 1], np.uint64), 3000),
    "int8": RNG.integers(-128, 128, 3000, np.int8),
}


@pytest.mark.parametrize("x", AWKWARD.values(), ids=AWKWARD)
def test_large_arrays_sort_as_numpys_stable_sort_does(x):
    order, ordered = fg.jit(lambda x: (np.argsort(x), np.sort(x)))(x)
    assert_array_equal(order, np.argsort(x, kind="stable"), strict=True)
    assert_array_equal(ordered, np.sort(x), strict=True)


@pytest.mark.parametrize("run", [lambda f: f, fg.jit])
@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.median(x, -1).sum(),
        lambda x: np.quantile(x, [0.1, 0.55], -1).sum(),
        lambda x: np.nanpercentile(np.where(x > 3, np.nan, x), 30, -1).sum(),
        lambda x: np.partition(x, [100, -50])[:, 100:-50].sum(),
        lambda x: np.sort(x)[:, :200].sum(),
    ],
)
def test_ties_share_the_slope_of_an_order_statistic(run, f):
    x = np.round(3 * RNG.normal(size=(3, 500)))
    value, slope = run(fg.value_and_grad(f))(x)
    assert_allclose(value, f(x))
    for row, level in np.ndindex(3, 9):  # moving a whole tie keeps the order
        moved = (x == level - 4) & (np.arange(3)[:, None] == row)
        share = (f(x - 0.25 * moved) - value) / -0.25 / moved.sum()
        assert_allclose(slope[moved], share, atol=1e-12)


def test_a_median_selects_without_sorting():
    assert "sort" not in str(fg.trace(fg.value_and_grad(np.median))(np.ones(5000)))
