"""A library's object that a loop or a branch changes in place."""

import operator

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import funcgrad as fg

pytestmark = pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")

MATRIX = np.arange(1.0, 10).reshape(3, 3)


def add_to_item(table):
    table.iloc[0, 0] += 0.1


def add_to_entry(matrix):
    matrix[0, 0] += 0.1


CHANGES = {
    "scaled": (sparse.csr_array, lambda a: operator.imul(a, 0.9)),
    "entry": (sparse.csr_array, add_to_entry),
    "method": (sparse.csr_array, lambda a: a.setdiag(a.diagonal() / 2)),
    "new entry": (lambda a: sparse.csr_array(a - a[0, 0]), add_to_entry),
    "column": (pd.DataFrame, lambda a: operator.setitem(a, 0, a[0] / 2)),
    "table": (pd.DataFrame, lambda a: operator.iadd(a, 0.1)),
    "item": (pd.DataFrame, add_to_item),
}


def in_a_loop(x, a, change):
    for _ in range(20):
        change(a)
        x = x - 0.01 * (a @ x)
    return x.sum()


def in_a_branch(x, a, change):
    if x[0] > 0:
        change(a)
    return (a @ x).sum()


@pytest.mark.parametrize("use", [in_a_loop, in_a_branch])
@pytest.mark.parametrize("name", CHANGES)
def test_it_changes_as_often_as_in_the_plain_call(name, use):
    make, change = CHANGES[name]

    def f(x):
        return use(x, make(MATRIX.copy()), change)

    compiled = fg.jit(f)
    for x in np.ones(3), -np.ones(3):
        assert compiled(x) == pytest.approx(f(x), rel=1e-12)
