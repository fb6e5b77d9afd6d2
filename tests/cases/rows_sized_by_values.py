"""Functions whose results have a shape that depends on values."""

from functools import partial

import numpy as np
from case_table import case, real, signed

eager_case = partial(case, static=False)


def twice(x):
    return np.concatenate([x, x[:2]])


eager_case(lambda x: (x[x > 0], x[np.nonzero(x > 0)], x[np.flatnonzero(x > 0)]), signed(6))
eager_case(lambda x: (np.argwhere(x > 0), x[np.where(x > 0)]), signed(2, 3))
eager_case(lambda x: np.trim_zeros(x * np.array([0, 1, 0, 1, 0], x.dtype)), real(5))
eager_case(lambda x: (np.unique(twice(x)), np.sort(np.unique_values(twice(x)))), signed(4))
eager_case(lambda x: (np.unique_all(twice(x)), np.unique_counts(twice(x))), signed(4))
eager_case(lambda x: np.unique_inverse(twice(x)), signed(4))
eager_case(lambda x: (np.intersect1d(x[:3], x[1:]), np.union1d(x[:3], x[1:])), signed(5))
eager_case(lambda x: (np.setdiff1d(x[:3], x[1:]), np.setxor1d(x[:3], x[1:])), signed(5))
eager_case(np.polydiv, real(4), real(2, low=1, high=2))
