import numpy as np
import pytest

import funcgrad as fg


@pytest.mark.parametrize("shape", [(16,), (17,), (100,), (5, 23), (40, 32), (40, 3), (3000, 50)])
def test_running_folds_and_what_fuses_with_them_match_numpy(shape):
    def f(x):
        folds = (np.add, np.maximum, np.minimum)
        running = [fold.accumulate(x, axis) for fold in folds for axis in range(x.ndim)]
        signs = np.cumprod(np.sign(x + 0.5), -1)
        return running, signs, np.cumsum(x > 0, -1), np.sum(np.abs(np.cumsum(x[..., ::-1], -1)))

    x = np.random.default_rng(0).integers(-9, 9, shape).astype(float)  # so that sums are exact
    for ours, theirs in zip(fg.tree.leaves(fg.jit(f)(x)), fg.tree.leaves(f(x)), strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize("length", [64, 400_000])
def test_a_product_is_taken_in_order_so_that_it_overflows_only_where_numpys_does(length):
    x = np.resize([2.0**-700, 2.0**700], length)
    assert fg.jit(np.prod)(x) == 1
    np.testing.assert_array_equal(fg.jit(np.cumprod)(x), np.cumprod(x))
    np.testing.assert_array_equal(fg.jit(fg.grad(np.prod))(x), 1 / x)
